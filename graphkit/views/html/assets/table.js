// The nodes of the open module: sorted, searched and in pages. Only one page of rows is ever in the document.

const PAGE = 50;
const NARROW_SCREEN = matchMedia("(max-width: 760px)");
const compareTexts = new Intl.Collator("en", { numeric: true }).compare;

const sortKey = () => view.sort || view.metric;
const isDescending = () => Boolean(COLUMNS.get(sortKey()).isNumber) !== view.isReversed;

// Only the distinct values are compared, since there are few. Ties keep the graph's order, and unknowns are least.
const sortedNodes = remembered((key, descending) => {
  const groups = new Map();
  for (const node of allNodes) {
    const value = COLUMNS.get(key).order(node) ?? -1;
    if (groups.has(value)) groups.get(value).push(node);
    else groups.set(value, [node]);
  }
  const compare = (a, b) => (typeof a === "string" ? compareTexts(a, b) : a < b ? -1 : 1);
  return [...groups.keys()].sort(descending ? (a, b) => compare(b, a) : compare).flatMap((value) => groups.get(value));
});

const searchTexts = remembered(() =>
  allNodes.map((node) =>
    [pathOf(node), nodeName(node, 0), operatorOf(node), whyUncounted(node) && "uncounted"].join("\n").toLowerCase(),
  ),
);

const matchingNodes = remembered((sorted, branch, search) => {
  const inside = branch ? new Set(nodesOfOpen(branch)) : null;
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return sorted.filter(
    (node) => (inside?.has(node) ?? true) && words.every((word) => searchTexts()[node].includes(word)),
  );
});

const listedNodes = (branch, search) =>
  matchingNodes(sortedNodes(sortKey(), isDescending(), view.metric, figures), branch, search);

function heading(key) {
  const isSorted = key === sortKey();
  const onclick = () => choose({ sort: key, isReversed: isSorted && !view.isReversed, page: 0 }, "sort");
  const cell = tableCell("th", key, [element("button", { "data-key": key, onclick }, COLUMNS.get(key).title())]);
  if (isSorted) cell.setAttribute("aria-sort", isDescending() ? "descending" : "ascending");
  return cell;
}

function drawTable() {
  const listed = listedNodes(view.branch, view.search);
  const lastPage = Math.max(Math.ceil(listed.length / PAGE) - 1, 0);
  const page = Math.min(view.page, lastPage);
  const shown = listed.slice(page * PAGE, (page + 1) * PAGE);
  refill(byId("headings"), shownColumns().map(heading));
  refill(byId("rows"), shown.flatMap(nodeRows));
  byId("overhead").replaceChildren(...(timing && !view.branch && !view.search ? [overheadRow()] : []));
  const range = `${grouped(page * PAGE + 1)} to ${grouped(page * PAGE + shown.length)} of ${grouped(listed.length)}`;
  const place = view.branch ? ` in ${branchName(view.branch)}` : "";
  byId("count").textContent = (shown.length ? range : "No nodes") + place + (view.search && ` with “${view.search}”`);
  for (const [id, target] of [
    ["previous", page - 1],
    ["next", page + 1],
  ]) {
    const exists = target >= 0 && target <= lastPage;
    byId(id).setAttribute("aria-disabled", !exists); // A disabled button would lose the focus.
    byId(id).onclick = () => exists && choose({ page: target }, "page");
  }
}

// Highlights a node's row. The search and the open module stay, unless they hide it.
function showNode(node) {
  const route = routeTo(nodes.branch[node]);
  const branch = routeTo(view.branch).findLast((each) => route.includes(each));
  const search = listedNodes(branch, view.search).includes(node) ? view.search : "";
  choose({ node, branch, search, page: Math.floor(listedNodes(branch, search).indexOf(node) / PAGE) });
  const row = byId("rows").querySelector('[aria-current="true"]');
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "center" });
}
