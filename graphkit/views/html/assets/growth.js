// The open module's cost as one size grows and the others stay.

const GROWTH_POINTS = 32n;
const GROWTH_FACTOR = 4n; // The plot ends at this multiple of the chosen size, or at the size's bound.

function setUpGrowth() {
  byId("growth-section").hidden = !data.sizes.length;
  byId("growing").append(...data.sizes.map(({ name }) => element("option", { value: name }, name)));
  byId("growing").onchange = ({ target }) => choose({ growing: target.value });
}

// Evenly spaced sizes, among which is the chosen one.
function sizesToPlot(field) {
  const now = figures.sizes.get(field.name);
  const limits = field.max.map((bound) => compute(bound, figures.sizes)).filter((limit) => limit !== null);
  const end = limits.reduce(OPERATIONS.get("min"), larger(now * GROWTH_FACTOR, GROWTH_POINTS));
  const spaced = Array.from({ length: Number(GROWTH_POINTS) + 1 }, (_, turn) => (end * BigInt(turn)) / GROWTH_POINTS);
  const sizes = [...spaced.filter((size) => size > 0n || field.fromData), now];
  return [...new Set(sizes)].sort((a, b) => (a < b ? -1 : 1));
}

// The amounts whose sum is the open module's cost, each with how often it occurs.
function termsOfOpen() {
  if (view.branch === 0 && view.metric in data.totals) return [[data.totals[view.metric], 1n]];
  const { amounts } = metrics[view.metric];
  const terms = new Map();
  for (const node of nodesOfOpen(view.branch)) terms.set(amounts[node], (terms.get(amounts[node]) ?? 0n) + 1n);
  return [...terms];
}

function drawGrowth() {
  if (!data.sizes.length) return;
  const [chart, name] = [byId("growth"), view.growing];
  const { label, unit } = metrics[view.metric];
  const now = figures.sizes.get(name);
  const fixed = data.sizes.filter((field) => !field.fromData || view.typed.has(field.name));
  const typed = new Map(fixed.map((field) => [field.name, String(figures.sizes.get(field.name))]));
  const terms = termsOfOpen();
  const tried = sizesToPlot(data.sizes.find((field) => field.name === name));
  const points = tried.flatMap((size) => {
    const { sizes, problems } = readSizes(typed.set(name, String(size)));
    if (problems.length) return [];
    return {
      size,
      value: terms.reduce((sum, [amount, times]) => sum + times * (computeAmount(amount, sizes) ?? 0n), 0n),
    };
  });
  byId("growing").value = name;
  byId("growth-title").textContent = `${label}${view.branch ? ` of ${branchName(view.branch)}` : ""} against`;
  byId("growth-hint").textContent =
    points.length < tried.length
      ? "Sizes at which the formulas do not hold are left out."
      : "Click a point to take its size.";
  chart.replaceChildren();
  if (!points.length) return;
  const end = points.at(-1).size;
  const highest = points.reduce((most, { value }) => larger(most, value), 1n);
  const frame = chartFrame(chart, highest, unit, ["0", `${name}=${grouped(end)}`]);
  const places = points.map(({ size, value }) => [frame.x(ratio(size, end)), frame.y(value)]);
  const dots = places.map(([cx, cy], place) =>
    shape("circle", points[place].size === now ? { class: "peak", cx, cy, r: 5 } : { class: "dot", cx, cy, r: 2 }),
  );
  chart.append(...frame.axes, shape("path", { class: "line", d: `M${places.join("L")}` }), ...dots);
  const bound = figures.isLowerBound({ branch: view.branch }, view.metric) ? "at least " : "";
  const stops = points.map(({ size, value }) => ({
    part: ratio(size, end),
    describe: () => `${name}=${size}: ${bound}${roundedAndInFull(value, unit)}`,
    open: () => choose({ typed: new Map(view.typed).set(name, String(size)) }),
  }));
  addCursor(
    chart,
    frame,
    stops,
    Math.max(
      points.findIndex(({ size }) => size === now),
      0,
    ),
  );
}
