// What the charts share: axes, and a cursor that follows the pointer or the arrow keys.

const CHART_MARGIN = { right: 10, top: 10, bottom: 22 };
const LETTER_WIDTH = 7.5;

// Round values from 0 to at most `highest`.
function ticks(highest) {
  const power = 10n ** BigInt(String(highest / 3n).length - 1);
  const gap = power * ([5n, 2n].find((factor) => factor * power <= highest / 3n) ?? 1n);
  return Array.from({ length: Number(highest / gap) + 1 }, (_, count) => BigInt(count) * gap);
}

// `x` takes a part of the width, and `y` a value. The left margin is as wide as the longest label needs.
function chartFrame(chart, highest, unit, [firstLabel, lastLabel]) {
  const { width, height } = chart.getBoundingClientRect();
  const marks = ticks(highest).map((value) => ({ value, label: rounded(value, unit) }));
  const left = 10 + LETTER_WIDTH * Math.max(...marks.map(({ label }) => label.length));
  const span = Math.max(width - left - CHART_MARGIN.right, 1);
  const floor = height - CHART_MARGIN.bottom;
  const x = (part) => left + part * span;
  const y = (value) => floor - ratio(value, highest) * (floor - CHART_MARGIN.top);
  const axes = [
    ...marks.flatMap(({ value, label }) => [
      shape("line", { class: "grid", x1: x(0), x2: x(1), y1: y(value), y2: y(value) }),
      shape("text", { x: x(0) - 6, y: y(value) + 4, "text-anchor": "end" }, label),
    ]),
    shape("text", { x: x(0), y: height - 4 }, firstLabel),
    shape("text", { x: x(1), y: height - 4, "text-anchor": "end" }, lastLabel),
  ];
  return { x, y, span, floor, axes };
}

// A stop has the `part` of the width at which it lies, `describe` for the line under the chart, and `open` for a click.
function addCursor(chart, frame, stops, start) {
  const line = shape("line", { class: "cursor", y1: CHART_MARGIN.top, y2: frame.floor, x1: -9, x2: -9 });
  let current = start;
  function moveTo(place, height) {
    current = place;
    filled(line, { x1: frame.x(stops[place].part), x2: frame.x(stops[place].part) }, []);
    byId(`${chart.id}-hint`).textContent = stops[place].describe(height);
  }
  function point({ clientX, clientY }) {
    const { left, top } = chart.getBoundingClientRect();
    const distance = (place) => Math.abs(frame.x(stops[place].part) - (clientX - left));
    const near = [...stops.keys()].reduce((best, place) => (distance(place) < distance(best) ? place : best));
    moveTo(stops[near].snap?.(near) ?? near, clientY - top);
  }
  chart.append(line);
  chart.onmousemove = point;
  chart.onfocus = () => moveTo(current);
  chart.onclick = (event) => {
    point(event);
    stops[current].open();
  };
  chart.onkeydown = (event) => {
    if (event.altKey || !(event.key in STEPS || event.key === "Enter")) return;
    event.preventDefault();
    if (event.key === "Enter") stops[current].open();
    else moveTo(stepped(current, event.key, stops.length));
  };
}

// The nodes of the main graph, in its order. An If or Loop stands for its bodies.
const steps = allNodes.filter((node) => nodes.live[node] >= 0);
const STEP_LABELS = ["first node", `node ${grouped((steps.at(-1) ?? 0) + 1)}`];
const COLUMN_WIDTH = 3;

// Divides the steps among columns of a few pixels. Each has the step with its highest value, so no spike is lost.
function columnTops(values, frame) {
  const count = Math.min(values.length, Math.ceil(frame.span / COLUMN_WIDTH));
  const tops = [];
  values.forEach((value, step) => {
    const column = Math.floor((step * count) / values.length);
    if (tops[column] === undefined || value > values[tops[column]]) tops[column] = step;
  });
  return tops;
}

// A stop for each column. Where columns are narrow, a pointer beside a spike means the spike.
function stepStops(values, tops, frame, describe) {
  const higher = (a, b) => (b in tops && values[tops[b]] > values[tops[a]] ? b : a);
  const isNarrow = frame.span / tops.length < 2 * COLUMN_WIDTH;
  return tops.map((step, column) => ({
    part: (column + 0.5) / tops.length,
    describe: (height) => describe(step, height),
    open: () => showNode(steps[step]),
    snap: (place) => (isNarrow ? [place - 1, place + 1].reduce(higher, place) : place),
  }));
}

const nodeLink = (node) => element("button", { class: "link", onclick: () => showNode(node) }, nodeName(node, 0));
