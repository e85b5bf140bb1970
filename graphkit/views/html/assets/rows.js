// The table's columns, and what a node's row and its details say.

const FORMULA_LETTERS = 20; // in a cell; the details have all of it

const kernelsOf = new Map();
for (const [op, members] of timing?.kernels ?? []) {
  for (const node of members) kernelsOf.set(node, [...(kernelsOf.get(node) ?? []), { op, members }]);
}

const kernelMates = (node) =>
  [...new Set((kernelsOf.get(node) ?? []).flatMap(({ members }) => members))].filter((other) => other !== node);
const outputsOf = (node) => nodes.signatures[nodes.outputs[node]].map((type) => figures.typeOf(type)).join(", ");
const rateOf = (node) => achievedRate({ node });
const rateInWords = (node) => (rateOf(node) === null ? "-" : rounded(rateOf(node)));

function nameCell(node) {
  const remarks = [];
  if (whyUncounted(node))
    remarks.push(element("div", { class: "reason" }, `uncounted: ${keepStart(whyUncounted(node), 90)}`));
  if (kernelMates(node).length) {
    remarks.push(
      element("div", { class: "remark" }, `one kernel with ${counted(kernelMates(node).length, "other node")}`),
    );
  }
  return [
    element("span", { class: "name", title: pathOf(node) }, ...breakable(nodeName(node, view.branch))),
    ...remarks,
  ];
}

function metricColumn(name) {
  const { nodeLabel, unit, amounts } = metrics[name];
  function cell(node) {
    const value = figures.ofNode(node, name);
    const formula = formulaOf(amounts[node]);
    const number = element("span", {}, ...(unit === "seconds" ? [rounded(value, unit)] : breakable(inFull(value))));
    if (!formula) return [number];
    return [number, element("div", { class: "formula" }, ...breakable(keepStart(formula, FORMULA_LETTERS)))];
  }
  return { title: () => nodeLabel, isNumber: true, order: (node) => figures.ofNode(node, name), cell };
}

function shareCell(value) {
  const bar = element("div", { class: "share" }, figures.share(value, view.metric));
  bar.style.setProperty("--share", `${100 * ratio(value, figures.ofBranch(0, view.metric))}%`);
  return [bar];
}

const textColumn = (title, text) => ({ title: () => title, order: text, cell: (node) => [text(node)] });

// A column has a `title`, the value by which it puts nodes in `order`, and the content of a node's `cell`.
const COLUMNS = new Map([
  ["position", { title: () => "#", order: (node) => node, cell: (node) => [grouped(node + 1)] }],
  ["name", { title: () => "Node", order: (node) => nodeName(node, 0), cell: nameCell }],
  ["operator", textColumn("Operator", operatorOf)],
  ["outputs", textColumn("Outputs", outputsOf)],
  ...drawnMetrics.map((name) => [name, metricColumn(name)]),
]);
COLUMNS.set("share", {
  title: () => `Share of ${metrics[view.metric].noun}`,
  isNumber: true,
  order: (node) => figures.ofNode(node, view.metric),
  cell: (node) => shareCell(figures.ofNode(node, view.metric)),
});
if (timing) {
  COLUMNS.set("rate", { title: () => "Achieved FLOP/s", isNumber: true, order: rateOf, cell: (n) => [rateInWords(n)] });
}

// The chosen metric stands beside the name. A narrow screen shows only these columns.
const mainColumns = () => ["name", view.metric, "share"];
const shownColumns = () => [...new Set(["position", ...mainColumns(), ...(timing ? ["rate"] : []), ...COLUMNS.keys()])];

function tableCell(tag, key, content) {
  const classes = [COLUMNS.get(key).isNumber && "number", !mainColumns().includes(key) && "extra"];
  return element(tag, { "data-column": key, class: classes.filter(Boolean).join(" ") }, ...content);
}

// The node's row and, if it is highlighted, a row with all that is known of it.
function nodeRows(node) {
  const isChosen = node === view.node;
  const onclick = () => getSelection().isCollapsed && choose({ node: isChosen ? -1 : node }, "node");
  const cells = shownColumns().map((key) => tableCell("td", key, COLUMNS.get(key).cell(node)));
  const row = element("tr", { "data-key": node, "aria-current": isChosen, onclick }, ...cells);
  if (!isChosen) return [row];
  const columns = NARROW_SCREEN.matches ? mainColumns().length : cells.length;
  return [row, element("tr", { id: "details" }, element("td", { colspan: columns }, nodeDetails(node)))];
}

function nodeDetails(node) {
  const facts = [
    ["Node", pathOf(node)],
    ["Operator", operatorOf(node)],
    ["Module", moduleOf(node)],
    ["Outputs", outputsOf(node)],
    ["Uncounted", whyUncounted(node)],
    ...Object.entries(metrics).map(([name, { nodeLabel, unit, amounts }]) => {
      const formula = formulaOf(amounts[node]);
      return [nodeLabel, roundedAndInFull(figures.ofNode(node, name), unit) + (formula && ` = ${formula}`)];
    }),
    ["Achieved FLOP/s", timing ? rateInWords(node) : ""],
    ["Kernel", [...new Set((kernelsOf.get(node) ?? []).map(({ op }) => op))].join(", ")],
    [
      "Shared with",
      kernelMates(node)
        .map((other) => nodeName(other, view.branch))
        .join(", "),
    ],
  ];
  const known = facts.filter(([, text]) => text);
  return element("dl", {}, ...known.flatMap(([title, text]) => [element("dt", {}, title), element("dd", {}, text)]));
}

// The measured time that is on no node.
function overheadRow() {
  const time = figures.value(timing.overhead);
  const content = { name: [timing.overheadName], [timing.metric]: [rounded(time, "seconds")] };
  if (view.metric === timing.metric) content.share = shareCell(time);
  return element("tr", {}, ...shownColumns().map((key) => tableCell("td", key, content[key] ?? [])));
}
