// The model's nodes and branches, and their names. A branch is a module, or its nodes of one operator.

const data = JSON.parse(byId("data").textContent);
const { nodes, branches, metrics, texts, timing } = data;
const allNodes = [...nodes.op.keys()];
const drawnMetrics = Object.keys(metrics).filter((name) => metrics[name].isDrawn);

const pathOf = (node) => texts[nodes.start[node]] + texts[nodes.ending[node]];
const operatorOf = (node) => texts[nodes.op[node]];
const moduleOf = (node) => texts[nodes.module[node]];
const whyUncounted = (node) => texts[nodes.uncounted[node]];
const isOperatorGroup = (branch) => texts[branches.operator[branch]] !== "";

// The branches from the whole model down to this one.
function routeTo(branch) {
  const route = [];
  for (let each = branch; each >= 0; each = branches.parent[each]) route.unshift(each);
  return route;
}

function nodesUnder(branch) {
  const isInside = [];
  branches.parent.forEach((parent, each) => isInside.push(each === branch || isInside[parent]));
  return allNodes.filter((node) => isInside[nodes.branch[node]]);
}
const nodesOfOpen = remembered(nodesUnder);

// For each branch, the sum of `valueOf` over the nodes below it.
function sumsByBranch(valueOf, zero) {
  const sums = branches.parent.map(() => zero);
  for (const node of allNodes) sums[nodes.branch[node]] += valueOf(node);
  for (let branch = sums.length - 1; branch > 0; branch--) sums[branches.parent[branch]] += sums[branch];
  return sums;
}
const uncountedCounts = sumsByBranch((node) => (whyUncounted(node) ? 1 : 0), 0);

// A module's name as seen from a branch. A bare number says little, so it keeps the word before it.
function relativeName(module, branch) {
  const within = texts[branches.module[branch]];
  if (module === within) return "";
  if (!module.startsWith(`${within}.`)) return module;
  const words = module.split(".");
  let start = within.split(".").length;
  while (start && /^\d[-\d,…]*$/.test(words[start])) start--;
  return words.slice(start).join(".");
}

function nodeName(node, within) {
  return [relativeName(moduleOf(node), within), texts[nodes.ending[node]]].filter(Boolean).join("/");
}

function branchName(branch, within = 0) {
  const module = texts[branches.module[branch]];
  if (!isOperatorGroup(branch)) return relativeName(module, within) || module || data.name;
  return `${relativeName(module, within)} ${texts[branches.operator[branch]]} nodes`.trimStart();
}

// An item is what a cell or a box stands for: `{ node }` or `{ branch }`.
const isNode = (item) => "node" in item;
const itemName = (item, within) => (isNode(item) ? nodeName(item.node, within) : branchName(item.branch, within));
const uncountedIn = (item) => (isNode(item) ? Number(Boolean(whyUncounted(item.node))) : uncountedCounts[item.branch]);

// A node's operator is added if its name does not give it.
function itemLabel(item, within) {
  const name = itemName(item, within);
  return !isNode(item) || name.includes(operatorOf(item.node)) ? name : `${name} (${operatorOf(item.node)})`;
}
