// Turns what the reader has typed into sizes, and says where the formulas do not hold.

const MOST_DIGITS = 40;

function boundProblem(field, value, sizes) {
  if (field.min !== null && value < BigInt(field.min)) return `must be at least ${field.min}`;
  for (const bound of field.max) {
    const limit = compute(bound, sizes);
    if (limit === null || value <= limit) continue;
    return `must be at most ${keepStart(bound, 200)}${String(limit) === bound ? "" : `, which is ${grouped(limit)}`}`;
  }
  return "";
}

function textProblem(text) {
  if (!text) return "needs a value";
  if (!/^-?(\d+|\d{1,3}(,\d{3})+)$/.test(text)) return "must be a whole number";
  return text.length > MOST_DIGITS ? `may have at most ${MOST_DIGITS} digits` : "";
}

// Until the reader sets a size that depends on data, it stays within its bounds as the other sizes change.
function followBounds(field, sizes) {
  for (const limit of field.max.map((bound) => compute(bound, sizes))) {
    if (limit !== null && limit < sizes.get(field.name)) sizes.set(field.name, limit);
  }
}

function brokenConditions(sizes) {
  const holds = ([left, relation, right]) => {
    const sides = [compute(left, sizes), compute(right, sizes)];
    return !sides.includes(null) && RELATIONS[relation](...sides);
  };
  return data.conditions
    .filter((condition) => !holds(condition))
    .map((condition) => ({ name: "", text: `The formulas hold only where ${condition.join(" ")}.` }));
}

function impossibleTotals(sizes) {
  const values = Object.values(data.totals).map((amount) => computeAmount(amount, sizes));
  const isImpossible = values.some((value) => value === null || value < 0n);
  return isImpossible ? [{ name: "", text: "At these sizes a total is negative or divides by zero." }] : [];
}

// `typed` is a Map from names to texts. The sizes may be used only if there are no problems.
function readSizes(typed) {
  const sizes = new Map();
  const problems = [];
  const complain = (name, problem) => problem && problems.push({ name, text: `${name} ${problem}.` });
  for (const { name, start } of data.sizes) {
    const text = (typed.get(name) ?? start).trim();
    if (!complain(name, textProblem(text))) sizes.set(name, BigInt(text.replaceAll(",", "")));
  }
  if (problems.length) return { sizes, problems };
  for (const field of data.sizes) {
    if (field.fromData && !typed.has(field.name)) followBounds(field, sizes);
    complain(field.name, boundProblem(field, sizes.get(field.name), sizes));
  }
  if (!problems.length) problems.push(...brokenConditions(sizes));
  return { sizes, problems: problems.length ? problems : impossibleTotals(sizes) };
}

// Unlike a condition, this may come from a branch that never runs, so the figures are still given.
function doubtsAbout(sizes) {
  const unmet = [...new Set(data.sizes.flatMap(({ expects }) => expects))].filter((formula) => compute(formula, sizes));
  return unmet
    .slice(0, 3)
    .map((formula) => `The model may not run at these sizes: it expects ${keepStart(formula, 200)} == 0.`);
}

const sizesInWords = (sizes) => [...sizes].map(([name, value]) => `${name}=${value}`).join(", ");
