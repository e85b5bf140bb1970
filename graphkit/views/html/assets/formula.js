// Parses formulas and computes them in exact integers, with Python's precedence and its rounding of `//` and `%`.

function floorDivide(a, b) {
  const quotient = a / b;
  return a % b !== 0n && a < 0n !== b < 0n ? quotient - 1n : quotient;
}

const OPERATIONS = new Map([
  ["+", (a, b) => a + b],
  ["-", (a, b) => a - b],
  ["*", (a, b) => a * b],
  ["//", floorDivide],
  ["%", (a, b) => a - b * floorDivide(a, b)],
  ["**", (a, b) => a ** b],
  ["min", (a, b) => (a < b ? a : b)],
  ["max", (a, b) => (a > b ? a : b)],
]);
const RELATIONS = { "==": (a, b) => a === b, "!=": (a, b) => a !== b, "<=": (a, b) => a <= b, ">=": (a, b) => a >= b };

// A tree is a number, a name, or a list in which operands and operations alternate.
function parseFormula(text) {
  const tokens = text.match(/\*\*|\/\/|[-+*%(),]|[^-+*%(),/\s]+/g).reverse();
  const take = (...wanted) => (wanted.includes(tokens.at(-1)) ? tokens.pop() : "");

  function chain(operand, signs, operation) {
    const tree = [operand()];
    for (let sign; (sign = take(...signs));) tree.push(operation ?? sign, operand());
    return tree.length > 1 ? tree : tree[0];
  }
  const sum = () => chain(product, ["+", "-"]);
  const product = () => chain(power, ["*", "//", "%"]);

  function power() {
    if (take("-")) return [0n, "-", power()];
    const base = primary();
    return take("**") ? [base, "**", power()] : base;
  }

  function primary() {
    const token = tokens.pop();
    if (/^\d/.test(token)) return BigInt(token);
    if (token !== "(" && !take("(")) return token;
    const tree = chain(sum, [","], token);
    take(")");
    return tree;
  }
  return sum();
}

function computeTree(tree, sizes) {
  if (typeof tree === "bigint") return tree;
  if (typeof tree === "string") return sizes.get(tree);
  let value = computeTree(tree[0], sizes);
  for (let place = 1; place < tree.length; place += 2) {
    value = OPERATIONS.get(tree[place])(value, computeTree(tree[place + 1], sizes));
  }
  return value;
}

const parsedFormulas = new Map();

// The value at these sizes, which are a Map from names to BigInts. It is null if the formula divides by zero.
function compute(formula, sizes) {
  if (!parsedFormulas.has(formula)) parsedFormulas.set(formula, parseFormula(formula));
  try {
    return computeTree(parsedFormulas.get(formula), sizes);
  } catch (error) {
    if (error instanceof RangeError) return null;
    throw error;
  }
}
