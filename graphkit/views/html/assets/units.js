// Writes integers for people, as graphkit's tables do. A value is a BigInt, or null if it is unknown.
// A time is in nanoseconds.

const PREFIXES = ["", "k", "M", "G", "T", "P", "E"];
const TIME_PREFIXES = ["n", "u", "m", ""];

const grouped = (number) => String(number).replace(/\B(?=(\d{3})+$)/g, ",");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const larger = (a, b) => (a > b ? a : b);

// Three digits, and the prefix that keeps them below 1000.
function scaled(value, unit, prefixes) {
  const dropped = 10n ** BigInt(Math.max(String(value).length - 3, 0));
  const whole = String(((value + dropped / 2n) / dropped) * dropped);
  const step = Math.min(Math.floor((whole.length - 1) / 3), prefixes.length - 1);
  const digits = whole.padEnd(3, "0").slice(0, 3);
  const before = whole.length - 3 * step;
  const pointAfter = (count) => (count < 3 ? `${digits.slice(0, count)}.${digits.slice(count)}` : digits);
  return `${before > 3 ? `${pointAfter(1)}e+${before - 1}` : pointAfter(before)} ${prefixes[step]}${unit}`.trimEnd();
}

function rounded(value, unit) {
  if (value === null) return "?";
  if (value < 0n) return `-${rounded(-value, unit)}`;
  if (unit === "seconds") return value ? scaled(value, "s", TIME_PREFIXES) : "0";
  const sign = unit === "bytes" ? "B" : "";
  return value < 1000n ? `${value} ${sign}`.trimEnd() : scaled(value, sign, PREFIXES);
}

function inFull(value, unit) {
  if (value === null) return "?";
  return grouped(value) + ({ bytes: " bytes", seconds: " ns" }[unit] ?? "");
}

// Both ways of writing a value, unless they say the same.
function roundedAndInFull(value, unit) {
  return value === null || value < 1000n ? inFull(value, unit) : `${rounded(value, unit)} (${inFull(value, unit)})`;
}

// A float to draw with, also for integers that no float can hold.
const ratio = (part, whole) => (whole && part ? Number((part * 10n ** 9n) / whole) / 1e9 : 0);

// A share reads as 0% or 100% only if it is that.
function percent(part, whole) {
  if (part === null) return "?";
  if (!part || !whole) return "0%";
  if (part === whole) return "100%";
  const share = Number(((100n * part) << 64n) / whole) / 2 ** 64;
  const text = `${(share % 1 === 0.25 ? share - 0.05 : share).toFixed(1)}%`; // Python rounds a tie to the even digit.
  return { "0.0%": "<0.1%", "100.0%": ">99.9%" }[text] ?? text;
}
