// The values of nodes, modules and totals at one set of sizes. An amount is a place in `data.amounts`.

function formulaOf(amount) {
  const given = data.amounts[amount];
  return typeof given === "string" && !/^-?\d+$/.test(given) ? given : "";
}

function computeAmount(amount, sizes) {
  const given = data.amounts[amount];
  if (given === null) return null;
  return formulaOf(amount) ? compute(given, sizes) : BigInt(given);
}

class Figures {
  #values = [];
  #sums = new Map();

  constructor(sizes) {
    this.sizes = sizes;
  }

  value(amount) {
    if (this.#values[amount] === undefined) this.#values[amount] = computeAmount(amount, this.sizes);
    return this.#values[amount];
  }

  ofNode(node, metric) {
    return this.value(metrics[metric].amounts[node]);
  }

  // The sum of what is known.
  ofBranch(branch, metric) {
    return branch === 0 && metric in data.totals ? this.value(data.totals[metric]) : this.#sumsOf(metric).known[branch];
  }

  ofItem(item, metric) {
    return isNode(item) ? this.ofNode(item.node, metric) : this.ofBranch(item.branch, metric);
  }

  isLowerBound(item, metric) {
    const { lacks, lacking } = this.#sumsOf(metric);
    return isNode(item) ? lacks(item.node) : lacking[item.branch] > 0;
  }

  share(value, metric) {
    return percent(value, this.ofBranch(0, metric));
  }

  // The cost of some items together: as a number, rounded, as a caption with its share, and with every digit.
  cost(items, metric) {
    const value = items.reduce((sum, item) => sum + (this.ofItem(item, metric) ?? 0n), 0n);
    const bound = items.some((item) => this.isLowerBound(item, metric)) ? "≥ " : "";
    const { unit } = metrics[metric];
    const isMissing = !value && (bound !== "" || items.some(uncountedIn));
    const amount = bound + rounded(value, unit);
    const caption = isMissing ? "uncounted" : `${amount} · ${this.share(value, metric)}`;
    const exact = isMissing && bound ? "uncounted" : bound + inFull(value, unit);
    return { value, isMissing, amount, caption, inFull: exact };
  }

  shapeOf(type) {
    const sizes = data.types[type][1];
    return sizes === null ? "?" : sizes.map((size) => this.value(size) ?? "?").join("×") || "scalar";
  }

  typeOf(type) {
    return `${data.types[type][0] ?? "?"} ${this.shapeOf(type)}`;
  }

  #sumsOf(metric) {
    if (!this.#sums.has(metric)) {
      const known = sumsByBranch((node) => this.ofNode(node, metric) ?? 0n, 0n);
      const lowerBounds = new Set(metrics[metric].lowerBounds);
      const lacks = (node) => lowerBounds.has(node) || this.ofNode(node, metric) === null;
      this.#sums.set(metric, { known, lacks, lacking: sumsByBranch((node) => Number(lacks(node)), 0) });
    }
    return this.#sums.get(metric);
  }
}

// Work a second, as measured. Work that is a formula has no rate, since the run had sizes of its own.
function achievedRate(item) {
  const [work, time] = [timing.work, timing.metric].map((metric) => figures.ofItem(item, metric));
  const isFormula = (node) => formulaOf(metrics[timing.work].amounts[node]);
  const isOpen = (isNode(item) ? [item.node] : nodesOfOpen(item.branch)).some(isFormula);
  return work && time && !isOpen ? (work * 10n ** 9n) / time : null;
}

// Those of the last sizes that had no problems.
let figures = new Figures(readSizes(new Map()).sizes);
