// Fills in the totals and the inputs' shapes that are formulas.

function drawTotals() {
  for (const card of byId("totals").children) {
    const { total, unit } = card.dataset;
    if (!formulaOf(data.totals[total])) continue;
    const value = figures.value(data.totals[total]);
    card.querySelector(".rounded span").textContent = rounded(value, unit);
    card.querySelector(".exact").textContent = inFull(value, unit);
  }
  document.querySelectorAll("#inputs li span").forEach((span, place) => {
    const type = data.inputs[place];
    span.textContent = data.types[type][1]?.some(formulaOf) ? ` = ${figures.shapeOf(type)}` : "";
  });
}
