// The open module as a graph. Graphviz has placed the boxes; their words and colours come from the reader's choices.

const BOX_LETTERS = 25;
const NOTE_LETTERS = 34;
const BOX_PADDING = 5;
const LINE_HEIGHT = 15;
const MAP_MARGIN = 24;
const SMALLEST_SCALE = 0.72; // A broader map scrolls, so that it stays readable.

function drawHeatMap() {
  const { absence, ofBranch, maps, layouts } = data.heatMaps;
  const map = absence ? null : maps[ofBranch[view.branch]];
  const picture = byId("heat-map");
  if (!map) {
    refill(picture, []);
    picture.parentElement.hidden = true;
    byId("heat-map-hint").textContent = absence ?? "This module has no heat map. Its nodes are in the table.";
    return;
  }
  const [outline, members, notes, types, times] = map;
  const layout = layouts[outline];
  const module = isOperatorGroup(view.branch) ? branches.parent[view.branch] : view.branch;
  const inside = nodesOfOpen(module);
  const boxes = members.map((each) => (typeof each === "string" ? each : each.map((m) => itemOf(m, inside, module))));
  const costs = boxes.map((items) => figures.cost(typeof items === "string" ? [] : items, view.metric));
  const highest = costs.reduce((most, cost) => larger(most, cost.value), 0n);
  const drawn = boxes.map((items, place) => {
    const more = notes[place] ? notes[place].split("\n") : [];
    if (typeof items === "string") return boxShape(layout.boxes[place], [items, ...more], { class: "terminal" });
    const words = (times[place] > 1 ? runWords : itemWords)(items, costs[place], module, times[place]);
    return heated(itemBox(items, words, module, layout.boxes[place], more), costs[place].value, highest);
  });
  picture.parentElement.hidden = false;
  refill(picture, [...layout.arrows.flatMap((arrow, place) => arrowShapes(arrow, types[place])), ...drawn]);
  fitHeatMap(layout, module);
  fitTexts(picture);
  const rest = figures.ofBranch(module, view.metric) - costs.reduce((sum, cost) => sum + cost.value, 0n);
  const { unit, noun } = metrics[view.metric];
  const hidden = module === 0 && view.metric === timing?.metric ? "layout, unplaced kernels, " : "";
  byId("heat-map-hint").textContent =
    `Darker boxes have more of the ${noun}; shares are of the whole model. Click a box to open it.` +
    (isCut(picture.parentElement) ? " Scroll the map for the rest of it." : "") +
    (rest > 0n ? ` Another ${rounded(rest, unit)} is in ${hidden}constants and shape arithmetic.` : "");
}

// A map gives a node by its place in the module, and an inner module by one of its nodes and its depth.
function itemOf(member, inside, module) {
  if (typeof member === "number") return { node: inside[member] };
  const [offset, depth] = member;
  return { branch: routeTo(nodes.branch[inside[offset]])[routeTo(module).length - 1 + depth] };
}

// A box of several items is named after the costliest, which a click opens.
function itemWords(items, cost, module) {
  const worth = (item) => figures.ofItem(item, view.metric) ?? 0n;
  const main = items.reduce((best, item) => (worth(item) > worth(best) ? item : best));
  const label =
    items.length > 1 ? `${itemName(main, module)} and ${grouped(items.length - 1)} more` : itemLabel(main, module);
  return { main, label, lines: [captionOf(cost)], title: `${label}: ${cost.inFull}` };
}

// A click opens the first of equal modules. That one may also hold what they share, and then no cost is that of each.
function runWords(items, cost, module, times) {
  const [main] = items;
  const label = `${relativeName(data.heatMaps.series[main.branch], module)} ×${times}`;
  const period = items.length / times;
  const turns = Array.from({ length: times }, (_, turn) => items.slice(turn * period, (turn + 1) * period));
  const [one, ...others] = turns.map((turn) => figures.cost(turn, view.metric));
  const title = `${label}: ${cost.inFull}`;
  if (!cost.value || others.some(({ value }) => value !== one.value)) {
    return { main, label, lines: [captionOf(cost)], title };
  }
  return { main, label, lines: [`${one.amount} each`, `all: ${cost.caption}`], title: `${title}, ${one.inFull} each` };
}

const captionOf = (cost) => (cost.value || cost.isMissing ? cost.caption : "");

function itemBox(items, { main, label, lines, title }, module, place, more) {
  const notes = more.map((line) => keepStart(line, NOTE_LETTERS));
  const box = boxShape(place, [keepEnd(label, BOX_LETTERS), ...lines, ...notes], {
    class: `box ${isNode(main) ? "node" : "module"}`,
    role: "button",
    "aria-label": title,
    "data-key": `${module} ${place}`,
    onclick: () => openItem(main),
  });
  box.classList.toggle("uncounted", items.some(uncountedIn));
  box.append(shape("title", {}, title));
  return box;
}

function boxShape([x, y, width, height], texts, attributes) {
  const lines = texts.filter(Boolean);
  const top = y + 4 - ((lines.length - 1) * LINE_HEIGHT) / 2;
  return shape(
    "g",
    attributes,
    shape("rect", { x: x - width / 2, y: y - height / 2, width, height }),
    ...lines.map((line, row) => shape("text", { x, y: top + row * LINE_HEIGHT }, line)),
  );
}

function arrowShapes([curve, label], type) {
  if (!curve.length) return [];
  const [x, y] = curve.slice(-2);
  const angle = (Math.atan2(y - curve.at(-3), x - curve.at(-4)) * 180) / Math.PI;
  const shapes = [
    shape("path", { class: "arrow", d: `M${curve.slice(0, 2)}C${curve.slice(2)}` }),
    shape("path", { class: "head", d: "M0 0L-7 3V-3Z", transform: `translate(${x} ${y}) rotate(${angle})` }),
  ];
  if (type < 0 || !label.length) return shapes;
  const text = data.types[type][0] === data.heatMaps.usualType ? figures.shapeOf(type) : figures.typeOf(type);
  const title = shape("title", {}, figures.typeOf(type));
  return [...shapes, shape("text", { class: "label", x: label[0] + 4, y: label[1] + 4 }, keepStart(text, 28), title)];
}

const isCut = (pane) => pane.scrollHeight > pane.clientHeight || pane.scrollWidth > pane.clientWidth;

// The reader's font may be too broad for a box. All texts are measured first, so the page is laid out only once.
function fitTexts(picture) {
  const roomOf = (text) => text.parentElement.firstChild.getAttribute("width") - 2 * BOX_PADDING;
  const broad = [...picture.querySelectorAll("g text")].filter((text) => text.getComputedTextLength() > roomOf(text));
  for (const text of broad) filled(text, { textLength: roomOf(text), lengthAdjust: "spacingAndGlyphs" }, []);
}

let fittedModule = -1;

// A newly opened map starts at its first box.
function fitHeatMap(layout, module) {
  const picture = byId("heat-map");
  const pane = picture.parentElement;
  const [width, height] = [layout.size[0] + 2 * MAP_MARGIN, layout.size[1] + MAP_MARGIN];
  const scale = Math.max(Math.min((pane.clientWidth - 16) / width, 1), SMALLEST_SCALE);
  const viewBox = `${-MAP_MARGIN} ${-MAP_MARGIN / 2} ${width} ${height}`;
  filled(picture, { viewBox, width: width * scale, height: height * scale }, []);
  if (module !== fittedModule) pane.scrollTo((layout.boxes[0][0] + MAP_MARGIN) * scale - pane.clientWidth / 2, 0);
  fittedModule = module;
}
