// The report's data, what the reader has chosen, and small helpers. Names reach the page only as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const { nodes, branches } = data;
const view = { metric: data.start.metric, branch: data.start.branch };

const byId = (id) => document.getElementById(id);
const grouped = (number) => number.toLocaleString("en-US");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// An amount is a place in data.amounts, which is in ascending order.
const inFull = (amount) => data.amounts[amount][0];
const rounded = (amount, metric) => data.amounts[amount][data.units[metric] === "bytes" ? 2 : 1];
const weight = (amount) => data.amounts[amount][3];
const isFormula = (amount) => rounded(amount).startsWith("≈");

function fraction(amount) {
  return weight(amount) / (weight(data.wholes[view.metric]) || 1);
}

// Reads as 0% or 100% only if it is.
function share(amount) {
  if (inFull(amount) === "?") return "?";
  if (!weight(amount)) return "0%";
  if (amount === data.wholes[view.metric]) return "100%";
  const text = `${(100 * fraction(amount)).toFixed(1)}%`;
  return { "0.0%": "<0.1%", "100.0%": ">99.9%" }[text] ?? text;
}
