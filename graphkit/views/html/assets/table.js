// The nodes of the open module. Only one page of rows is ever in the document.

const PAGE = 50;
const COLUMNS = [
  { key: "order", title: "#", width: "5%", isNumber: true },
  { key: "path", title: "Node", width: "17%" },
  { key: "op", title: "Operator", width: "9%" },
  { key: "module", title: "Module", width: "13%" },
  { key: "outputs", title: "Outputs", width: "13%" },
  ...Object.entries(data.headings).map(([key, title]) => ({ key, title, isNumber: true })),
  { key: "share", title: "Share", width: "6%", isNumber: true },
];
const listing = { key: view.metric, descending: true, sorted: [], rows: [], page: 0 };
const searchable = nodes.path.map((path, index) =>
  [path, nodes.op[index], nodes.module[index], nodes.uncounted[index] && "uncounted"].join("\n").toLowerCase(),
);

// Ties keep the graph's order.
function sortNodes(key, descending) {
  const values = key === "order" ? [...nodes.path.keys()] : nodes[key === "share" ? view.metric : key];
  const sign = descending ? -1 : 1;
  const compare = typeof values[0] === "string" ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
  const sorted = [...values.keys()].sort((a, b) => sign * compare(values[a], values[b]));
  Object.assign(listing, { key, descending, sorted });
  byId("nodes").tHead.rows[0].replaceChildren(...COLUMNS.map(heading));
  filterNodes();
}

function filterNodes() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const isInside = [];
  branches.parent.forEach((parent, index) => isInside.push(index === view.branch || isInside[parent]));
  listing.rows = listing.sorted.filter(
    (index) => isInside[nodes.branch[index]] && words.every((word) => searchable[index].includes(word)),
  );
  showPage(0);
}

function showPage(page) {
  const { rows } = listing;
  const start = page * PAGE;
  const end = Math.min(start + PAGE, rows.length);
  const place = view.branch ? ` in ${branches.name[view.branch]}` : "";
  const range = rows.length ? `${grouped(start + 1)} to ${grouped(end)} of ${grouped(rows.length)}` : "No nodes";
  listing.page = page;
  byId("nodes").tBodies[0].replaceChildren(...rows.slice(start, end).map(nodeRow));
  byId("count").textContent = range + place;
  byId("previous").disabled = page === 0;
  byId("next").disabled = end === rows.length;
}

function heading({ key, title, width, isNumber }) {
  const isSorted = key === listing.key;
  const onclick = () => sortNodes(key, isSorted ? !listing.descending : Boolean(isNumber) && key !== "order");
  const cell = element("th", { className: isNumber ? "number" : "", onclick }, element("button", {}, title));
  cell.style.width = width ?? "";
  if (isSorted) cell.setAttribute("aria-sort", listing.descending ? "descending" : "ascending");
  return cell;
}

function nodeRow(index) {
  const row = element("tr", {}, ...COLUMNS.map((column) => nodeCell(index, column)));
  row.onclick = () => row.classList.toggle("whole", !row.matches(".whole") || !getSelection().isCollapsed);
  return row;
}

function nodeCell(index, { key, isNumber }) {
  const cell = element("td", { className: isNumber ? "number" : "" });
  if (key === "order") {
    cell.append(grouped(index + 1));
  } else if (key === "share") {
    const amount = nodes[view.metric][index];
    cell.append(share(amount));
    cell.classList.add("share");
    cell.style.setProperty("--share", `${100 * fraction(amount)}%`);
  } else if (isNumber && isFormula(nodes[key][index])) {
    cell.append(rounded(nodes[key][index], key), element("div", { className: "formula" }, inFull(nodes[key][index])));
  } else {
    cell.append(isNumber ? inFull(nodes[key][index]) : nodes[key][index]);
  }
  cell.title = cell.lastChild.textContent;
  if (key === "path" && nodes.uncounted[index]) {
    cell.append(element("div", { className: "reason" }, `uncounted: ${nodes.uncounted[index]}`));
  }
  return cell;
}

function findNode(index) {
  byId("search").value = nodes.path[index];
  filterNodes();
  if (!listing.rows.includes(index)) zoom(0);
  const place = listing.rows.indexOf(index);
  showPage(Math.floor(place / PAGE));
  const row = byId("nodes").tBodies[0].rows[place % PAGE];
  row.classList.add("whole");
  row.scrollIntoView({ block: "nearest" });
}
