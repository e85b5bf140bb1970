// What the reader has chosen. It is kept in the address, so that Back, a reload and a link all restore it.

const START = {
  branch: data.start.branch,
  metric: data.start.metric,
  search: "",
  typed: new Map(), // the text of each size that the reader has set
  growing: data.sizes.find(({ name }) => !/batch/i.test(name))?.name ?? data.sizes[0]?.name,
  node: -1, // the highlighted one
  sort: "", // a column's key; without one, the metric sorts
  isReversed: false,
  page: 0,
};
let view = START;

// A module that is called from several others has a branch in each, so the later ones are numbered.
const branchByAddress = new Map();
const branchAddresses = branches.parent.map((_, branch) => {
  const name = branch ? branchName(branch) : "";
  let address = name;
  for (let turn = 2; branchByAddress.has(address); turn++) address = `${name} (${turn})`;
  branchByAddress.set(address, branch);
  return address;
});

function addressOf(chosen) {
  const fields = new URLSearchParams();
  if (chosen.branch !== START.branch) fields.set("module", branchAddresses[chosen.branch]);
  for (const key of ["metric", "search", "growing", "sort"])
    if (chosen[key] !== START[key]) fields.set(key, chosen[key]);
  for (const [name, text] of chosen.typed) fields.set(`size.${name}`, text);
  if (chosen.node >= 0) fields.set("node", pathOf(chosen.node));
  if (chosen.isReversed) fields.set("reversed", "1");
  if (chosen.page) fields.set("page", chosen.page + 1);
  return `#${fields}`;
}

// Also gives what the address names that this report lacks.
function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const chosen = { ...START, search: fields.get("search") ?? "", typed: new Map(), isReversed: fields.has("reversed") };
  const isSize = (name) => data.sizes.some((field) => field.name === name);
  const unknown = [];
  for (const [key, text] of fields) {
    if (key === "module" && branchByAddress.has(text)) chosen.branch = branchByAddress.get(text);
    else if (key === "metric" && drawnMetrics.includes(text)) chosen.metric = text;
    else if (key === "growing" && isSize(text)) chosen.growing = text;
    else if (key === "sort" && COLUMNS.has(text)) chosen.sort = text;
    else if (key === "page" && /^[1-9]\d{0,8}$/.test(text)) chosen.page = text - 1;
    else if (key === "node" && (chosen.node = allNodes.findIndex((node) => pathOf(node) === text)) >= 0) continue;
    else if (key.startsWith("size.") && isSize(key.slice(5))) chosen.typed.set(key.slice(5), text);
    else if (key !== "search" && key !== "reversed") unknown.push(keepStart(`${key}=${text}`, 100));
  }
  return { chosen, unknown };
}

let lastStep = "";

// Changes with the same `step` in a row, such as the keystrokes of a search, are undone by one Back.
function choose(changes, step = "") {
  const before = addressOf(view);
  view = { ...view, ...changes };
  const address = addressOf(view);
  try {
    if (address !== before) history[step && step === lastStep ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A sandboxed frame has no history, and the page works without one.
  }
  if (address !== before) lastStep = step;
  draw();
}

function followAddress() {
  const { chosen, unknown } = readAddress();
  view = chosen;
  lastStep = "";
  draw(unknown);
}

const openBranch = (branch) => choose({ branch, page: 0 });
const openItem = (item) => (isNode(item) ? showNode(item.node) : openBranch(item.branch));
