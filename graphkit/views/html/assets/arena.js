// The memory plan: each buffer at its offset, from the node that writes it to the last one that reads it.

const buffers = (data.plan?.buffers ?? []).map(([offset, bytes, first, last]) => ({
  offset: BigInt(offset),
  bytes: BigInt(bytes),
  first,
  last,
}));

function bytesInUse() {
  const changes = new Array(steps.length + 1).fill(0n);
  for (const { bytes, first, last } of buffers) {
    changes[first] += bytes;
    changes[last + 1] -= bytes;
  }
  let used = 0n;
  return steps.map((_, step) => (used += changes[step]));
}

// One path for all of them. Buffers that cover the same pixels are drawn once.
function bufferPath(some, frame, className) {
  const outlines = some.map(({ offset, bytes, first, last }) => {
    const [left, right] = [first, last + 1].map((step) => Math.round(frame.x(step / steps.length)));
    const [bottom, top] = [offset, offset + bytes].map((value) => Math.round(frame.y(value)));
    return top < bottom ? `M${left} ${bottom}H${Math.max(right, left + 1)}V${top}H${left}Z` : "";
  });
  return shape("path", { class: className, d: [...new Set(outlines)].join("") });
}

function drawArena() {
  byId("arena-section").hidden = !data.plan;
  if (!data.plan) return;
  const chart = byId("arena");
  const { fullest } = data.plan;
  const size = BigInt(data.plan.bytes);
  const used = bytesInUse();
  const frame = chartFrame(chart, size || 1n, "bytes", STEP_LABELS);
  const aliveAt = (step) => buffers.filter(({ first, last }) => first <= step && step <= last);
  chart.replaceChildren(
    ...frame.axes,
    bufferPath(buffers, frame, "buffers"),
    bufferPath(aliveAt(fullest), frame, "fullest"),
  );

  function describe(step, height) {
    const alive = aliveAt(step);
    const text = `${rounded(used[step], "bytes")} in ${counted(alive.length, "buffer")} at ${pathOf(steps[step])}`;
    const pointed = alive.find(({ offset, bytes }) => frame.y(offset + bytes) <= height && height <= frame.y(offset));
    if (!pointed) return text;
    const life = `nodes ${grouped(steps[pointed.first] + 1)} to ${grouped(steps[pointed.last] + 1)}`;
    return `${text}. This one has ${rounded(pointed.bytes, "bytes")} at offset ${grouped(pointed.offset)}, for ${life}.`;
  }
  const tops = columnTops(used, frame);
  addCursor(chart, frame, stepStops(used, tops, frame, describe), Math.max(tops.indexOf(fullest), 0));
  const summary = `An arena of ${rounded(size, "bytes")} is fullest, with ${roundedAndInFull(used[fullest], "bytes")}, at `;
  byId("fullest").replaceChildren(summary, nodeLink(steps[fullest]));
}
