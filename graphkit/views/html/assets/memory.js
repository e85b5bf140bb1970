// The bytes of activations alive at each node, in the graph's order. An If or Loop stands for its bodies.

const MARGIN = { left: 64, right: 8, top: 26, bottom: 22 };
const steps = [...nodes.live.keys()].filter((index) => nodes.live[index] !== null);
const peakStep = steps.reduce((best, node, step) => (nodes.live[node] > nodes.live[steps[best]] ? step : best), 0);

function shape(tag, attributes, text = "") {
  const made = document.createElementNS(byId("memory").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function liveBytes(node) {
  const amount = nodes.live[node];
  const inWords = isFormula(amount) ? rounded(amount, "memory") : `${rounded(amount, "memory")} (${inFull(amount)} bytes)`;
  return `${data.isIncomplete ? "at least " : ""}${inWords} at ${nodes.path[node]}`;
}

// Round numbers of bytes, from 0 to at most `highest`.
function ticks(highest) {
  const power = 10 ** Math.floor(Math.log10(highest / 2));
  const gap = Math.max(1, power * [5, 2, 1].find((factor) => factor * power <= highest / 2 || factor === 1));
  const thousands = Math.min(Math.max(Math.floor(Math.log10(highest) / 3), 0), 6);
  const unit = ["B", "kB", "MB", "GB", "TB", "PB", "EB"][thousands];
  return Array.from({ length: Math.floor(highest / gap) + 1 }, (_, count) => ({
    bytes: count * gap,
    label: `${Number(((count * gap) / 1000 ** thousands).toPrecision(3))} ${unit}`,
  }));
}

// The highest amount in each of `count` runs of nodes, so that no spike is lost between two pixels.
function columnTops(count) {
  const tops = new Array(count).fill(0);
  steps.forEach((node, step) => {
    const column = Math.floor((step * count) / steps.length);
    tops[column] = Math.max(tops[column], weight(nodes.live[node]));
  });
  return tops;
}

function drawMemory() {
  const chart = byId("memory");
  const hint = byId("memory-hint");
  hint.textContent = steps.length ? "Point at the chart to see a node, or click to find it below." : "There are no nodes.";
  if (!steps.length) return;
  const { width, height } = chart.getBoundingClientRect();
  const span = Math.max(width - MARGIN.left - MARGIN.right, 1);
  const highest = weight(nodes.live[steps[peakStep]]) || 1;
  const x = (part) => MARGIN.left + part * span;
  const y = (bytes) => height - MARGIN.bottom - (bytes / highest) * (height - MARGIN.top - MARGIN.bottom);
  const tops = columnTops(Math.min(steps.length, Math.ceil(span)));
  const outline = tops.map((bytes, column) => `V${y(bytes)}H${x((column + 1) / tops.length)}`).join("");
  const peak = (peakStep + 0.5) / steps.length;
  const cursor = shape("line", { class: "cursor", y1: MARGIN.top, y2: y(0), x1: -1, x2: -1 });
  chart.replaceChildren(
    ...ticks(highest).flatMap(({ bytes, label }) => [
      shape("line", { class: "grid", x1: x(0), x2: x(1), y1: y(bytes), y2: y(bytes) }),
      shape("text", { x: x(0) - 8, y: y(bytes) + 4, "text-anchor": "end" }, label),
    ]),
    shape("path", { class: "area", d: `M${x(0)} ${y(0)}${outline}V${y(0)}` }),
    shape("text", { x: x(0), y: height - 4 }, "first node"),
    shape("text", { x: x(1), y: height - 4, "text-anchor": "end" }, `node ${grouped(steps.at(-1) + 1)}`),
    shape("circle", { class: "peak", cx: x(peak), cy: y(highest), r: 4 }),
    shape(
      "text",
      { id: "peak", class: "peak", x: x(peak), y: y(highest) - 10, "text-anchor": peak < 0.5 ? "start" : "end" },
      `Peak: ${liveBytes(steps[peakStep])}`,
    ),
    cursor,
  );

  function stepAt(event) {
    const part = (event.clientX - chart.getBoundingClientRect().left - MARGIN.left) / span;
    return Math.min(Math.max(Math.floor(part * steps.length), 0), steps.length - 1);
  }
  chart.onclick = (event) => findNode(steps[event.target.matches(".peak") ? peakStep : stepAt(event)]);
  chart.onmousemove = (event) => {
    const step = stepAt(event);
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x((step + 0.5) / steps.length));
    hint.textContent = liveBytes(steps[step]);
  };
}
