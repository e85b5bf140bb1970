// The module tree: each row divides the one above it, and a cell's width is its cost.

const ROW_HEIGHT = 43;
const ROWS = data.start.depth ? data.start.depth + 1 : 7;
const NARROWEST = 0.002; // of the whole width; narrower cells share one

const contents = branches.parent.map(() => []);
branches.parent.forEach((parent, index) => contents[parent]?.push({ from: branches, index }));
nodes.branch.forEach((branch, index) => contents[branch].push({ from: nodes, index }));

const amountOf = ({ from, index }) => from[view.metric][index];

function drawIcicle() {
  const top = { from: branches, index: view.branch };
  const whole = weight(amountOf(top));
  const cells = [];
  let row = [{ item: top, left: 0, width: 1 }];
  let depth = 0;
  for (; row.length && depth < ROWS; depth++) {
    const widest = Math.max(...row.map(({ item, width }) => (item.from ? width : 0)));
    cells.push(...row.map((place) => icicleCell(place, depth, widest)));
    row = whole ? row.flatMap((place) => divided(place, whole)) : [];
  }
  byId("icicle").replaceChildren(...cells);
  byId("icicle").style.height = `${depth * ROW_HEIGHT}px`;
  byId("icicle-hint").textContent = whole
    ? "Click a module to open it, the top row to go back, or a node to find it below. Darker is costlier within a row."
    : `No ${data.metrics[view.metric]} are counted here. Try another metric.`;
  drawTrail();
}

function divided({ item, left }, whole) {
  if (item.from !== branches) return [];
  const sized = contents[item.index].map((child) => ({ item: child, width: weight(amountOf(child)) / whole }));
  const places = sized.filter(({ width }) => width >= NARROWEST);
  const small = sized.filter(({ width }) => width > 0 && width < NARROWEST);
  const rest = small.reduce((sum, { width }) => sum + width, 0);
  if (rest >= NARROWEST) places.push({ item: { count: small.length, index: item.index }, width: rest });
  for (const place of places) {
    place.left = left;
    left += place.width;
  }
  return places;
}

function icicleCell({ item, left, width }, depth, widest) {
  const cell = item.from ? costCell(item, width / widest, depth) : restCell(item);
  Object.assign(cell.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${depth * ROW_HEIGHT}px` });
  return cell;
}

function restCell({ count, index }) {
  const title = `${grouped(count)} smaller`;
  return element("button", { className: "cell rest", title, onclick: () => zoom(index) }, element("b", {}, title));
}

function costCell(item, heat, depth) {
  const { from, index } = item;
  const isNode = from === nodes;
  const amount = amountOf(item);
  const bound = from.uncounted[index] ? "≥ " : "";
  const cell = element(
    "button",
    {
      className: "cell",
      title: `${isNode ? nodes.path[index] : branches.name[index] || branches.label[index]}: ${bound}${inFull(amount)}`,
      onclick: () => (isNode ? findNode(index) : zoom(depth ? index : Math.max(branches.parent[index], 0))),
    },
    element("b", {}, isNode ? nodeLabel(index) : branches.label[index]),
    element("span", {}, element("span", { className: "amount" }, bound + rounded(amount, view.metric)), share(amount)),
  );
  const band = Math.min(Math.floor(heat * data.colours.length), data.colours.length - 1);
  cell.style.background = data.colours[band];
  cell.classList.toggle("dark", band >= data.firstDark);
  cell.classList.toggle("uncounted", Boolean(bound));
  return cell;
}

function nodeLabel(index) {
  const name = nodes.path[index].split("/").at(-1);
  return name.includes(nodes.op[index]) ? name : `${name} (${nodes.op[index]})`;
}

function drawTrail() {
  const steps = [];
  for (let index = view.branch; index >= 0; index = branches.parent[index]) {
    steps.unshift(element("button", { onclick: () => zoom(index) }, branches.label[index]));
  }
  byId("trail").replaceChildren(...steps);
}
