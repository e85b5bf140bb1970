// The open module and those within it, a row for each level. A cell's width is its cost.

const ROWS = 1 + (data.start.depth ?? 4);
const ROW_HEIGHT = 44;
const LONGEST_FORMULA = 160; // characters; a longer one is folded away
const NARROWEST = 0.006; // of the chart's width; narrower cells are joined
const UNCOUNTED_WIDTH = 0.1; // What is uncounted gets this much where there is room, whatever is known of it.

const contents = branches.parent.map(() => []);
branches.parent.forEach((parent, branch) => contents[parent]?.push({ branch }));
for (const node of allNodes) contents[nodes.branch[node]].push({ node });

function drawIcicle() {
  const top = { items: [{ branch: view.branch }], left: 0, width: 1 };
  const cells = [];
  let depth = 0;
  for (let row = [top]; row.length && depth < ROWS; row = row.flatMap(cellsBelow), depth++) {
    const costs = row.map((cell) => cell.cost ?? figures.cost(cell.items, view.metric));
    const highest = costs.filter((_, place) => row[place].items.length === 1).reduce((a, b) => larger(a, b.value), 0n);
    cells.push(...row.map((cell, place) => icicleButton(cell, costs[place], depth, highest)));
  }
  refill(byId("icicle"), cells);
  byId("icicle").style.height = `${depth * ROW_HEIGHT}px`;
  byId("open-cost").textContent = openInWords();
  byId("icicle-hint").textContent = figures.ofBranch(view.branch, view.metric)
    ? `Width is ${metrics[view.metric].noun}, and each row's costliest is darkest. ` +
      "Click a module to open it, or the top row to go up."
    : `No ${metrics[view.metric].noun} counted here. Try another metric.`;
}

function openInWords() {
  const open = { branch: view.branch };
  const cost = figures.cost([open], view.metric);
  const rate = timing && achievedRate(open);
  return [
    `${metrics[view.metric].label} of ${branchName(view.branch)}: ${cost.inFull}`,
    uncountedIn(open) && counted(uncountedIn(open), "uncounted node"),
    rate && `${rounded(rate)} FLOP/s achieved`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function drawOpenFormula() {
  const amount = metrics[view.metric].formulas[view.branch];
  const formula = amount === undefined ? "" : formulaOf(amount);
  const relation = figures.isLowerBound({ branch: view.branch }, view.metric) ? "≥" : "=";
  const [line, fold] = byId("open-formula").children;
  line.hidden = !formula || formula.length > LONGEST_FORMULA;
  fold.hidden = formula.length <= LONGEST_FORMULA;
  line.textContent = line.hidden ? "" : `${relation} ${formula}`;
  fold.lastChild.textContent = fold.hidden ? "" : `${relation} ${formula}`;
}

// A cell has one item, or several that are too small for a cell each. Those also have a `label`.
function cellsBelow({ items, label, left, width }) {
  if (label || isNode(items[0])) return [];
  const { branch } = items[0];
  const whole = figures.ofBranch(branch, view.metric);
  const [wide, narrow, uncounted] = [[], [], []];
  for (const item of contents[branch]) {
    const own = width * ratio(figures.ofItem(item, view.metric), whole);
    const kind = uncountedIn(item) && own < UNCOUNTED_WIDTH * width ? uncounted : own < NARROWEST ? narrow : wide;
    if (own || kind === uncounted) kind.push({ items: [item], width: own });
  }
  const joined = (cells, word) => ({
    items: cells.map((cell) => cell.items[0]),
    width: cells.reduce((sum, cell) => sum + cell.width, 0),
    label: `${grouped(cells.length)} ${word}`,
    parent: branch,
  });
  const cells = [...wide, joined(narrow, "smaller"), ...overheadCells(branch, width)].filter(
    (c) => c.width >= NARROWEST,
  );
  const marked = uncounted.length > 5 ? [joined(uncounted, "with uncounted nodes")] : uncounted;
  for (const cell of marked) cell.width = cells.length ? UNCOUNTED_WIDTH * width : width / marked.length;
  const room = width - marked.reduce((sum, cell) => sum + cell.width, 0);
  const squeeze = Math.min(room / cells.reduce((sum, cell) => sum + cell.width, 0), 1);
  for (const cell of cells) cell.width *= squeeze;
  for (const cell of [...cells, ...marked]) {
    cell.left = left;
    cell.parent = branch;
    left += cell.width;
  }
  return [...cells, ...marked];
}

// The measured time that is on no node.
function overheadCells(branch, width) {
  if (branch !== 0 || view.metric !== timing?.metric) return [];
  const value = figures.value(timing.overhead);
  const caption = `${rounded(value, "seconds")} · ${figures.share(value, view.metric)}`;
  const cost = { value, caption, inFull: inFull(value, "seconds") };
  return [
    { items: [], label: timing.overheadName, cost, width: width * ratio(value, figures.ofBranch(0, view.metric)) },
  ];
}

function icicleButton({ items, label, parent, left, width }, cost, depth, highest) {
  const [item] = items;
  const fullName = label ?? (isNode(item) ? pathOf(item.node) : branchName(item.branch));
  const onclick = () => {
    if (!depth) openBranch(Math.max(branches.parent[view.branch], 0));
    else if (!label) openItem(item);
    else if (parent !== view.branch) openBranch(parent);
    else byId("listing").scrollIntoView();
  };
  const button = element(
    "button",
    { class: "cell", title: `${fullName}: ${cost.inFull}`, "data-key": `${parent} ${fullName}`, onclick },
    element("b", {}, element("bdi", { dir: "ltr" }, label ?? itemLabel(item, parent ?? 0))),
    element("span", {}, cost.caption),
  );
  button.setAttribute("aria-label", button.title);
  button.classList.toggle("uncounted", items.some(uncountedIn));
  Object.assign(button.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${depth * ROW_HEIGHT}px` });
  return label ? button : heated(button, cost.value, highest);
}

// Colours a cell or a box by its cost beside the highest one.
function heated(target, value, highest) {
  if (!value) return target;
  const band = Math.min(Math.floor(ratio(value, highest) * data.colours.length), data.colours.length - 1);
  target.style.setProperty("--fill", data.colours[band]);
  target.style.setProperty("--text", band >= data.firstDark ? "#fff" : "#16181d");
  return target;
}
