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
    bandsOfOpen(frame),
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
    `Point at the chart to see a node, or click to find it.${view.branch ? " The open module is shaded." : ""}`;
}

// A band for each stretch of the open module's nodes. Those that write no activation neither start nor end one,
// since an exporter may put a module's constants far earlier than its work.
function bandsOfOpen(frame) {
  const inside = new Set(view.branch ? nodesOfOpen(view.branch) : []);
  const stretches = [];
  let [step, wasInside] = [-1, false];
  for (const node of inside.size ? allNodes : []) {
    if (node === steps[step + 1]) step++;
    if (data.amounts[metrics.memory.amounts[node]] === 0) continue;
    if (inside.has(node) && wasInside) stretches.at(-1).last = step;
    else if (inside.has(node)) stretches.push({ first: step, last: step });
    wasInside = inside.has(node);
  }
  const outlines = stretches.map(({ first, last }) => {
    const [left, right] = [first, last + 1].map((end) => Math.round(frame.x(end / steps.length)));
    return `M${left} 0H${Math.max(right, left + 2)}V${frame.floor}H${left}Z`;
  });
  return shape("path", { class: "band", d: [...new Set(outlines)].join("") });
}
