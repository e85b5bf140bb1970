// The bytes of activations alive at each node, in the graph's order.

function drawMemory() {
  const chart = byId("memory");
  const values = steps.map((node) => figures.value(nodes.live[node]) ?? 0n);
  byId("memory-section").hidden = !steps.some((node) => figures.value(nodes.live[node]) !== null);
  if (byId("memory-section").hidden) return;
  const peak = values.reduce((best, value, step) => (value > values[best] ? step : best), 0);
  const bytesAt = (step) => `${data.isIncomplete ? "at least " : ""}${roundedAndInFull(values[step], "bytes")} at `;
  const frame = chartFrame(chart, values[peak] || 1n, "bytes", STEP_LABELS);
  const tops = columnTops(values, frame);
  const outline = tops.map((step, column) => `V${frame.y(values[step])}H${frame.x((column + 1) / tops.length)}`);
  const peakColumn = tops.indexOf(peak);
  chart.replaceChildren(
    ...spanOfOpen(frame),
    ...frame.axes,
    shape("path", { class: "area", d: `M${frame.x(0)} ${frame.floor}${outline.join("")}V${frame.floor}` }),
    shape("circle", { class: "peak", cx: frame.x((peakColumn + 0.5) / tops.length), cy: frame.y(values[peak]), r: 4 }),
  );
  addCursor(
    chart,
    frame,
    stepStops(values, tops, frame, (step) => bytesAt(step) + pathOf(steps[step])),
    peakColumn,
  );
  byId("peak").replaceChildren(`Peak: ${bytesAt(peak)}`, nodeLink(steps[peak]));
  byId("memory-hint").textContent =
    `Point at the chart to see a node, or click to find it.${view.branch ? " The band is the open module." : ""}`;
}

// A band from the open module's first node to its last.
function spanOfOpen(frame) {
  const inside = view.branch ? nodesOfOpen(view.branch) : [];
  if (!inside.length) return [];
  const [first, last] = [inside[0], inside.at(-1)].map((end) => steps.findLastIndex((node) => node <= end));
  const width = Math.max(((last + 1 - first) / steps.length) * frame.span, 2);
  return [shape("rect", { class: "band", x: frame.x(first / steps.length), y: 0, width, height: frame.floor })];
}
