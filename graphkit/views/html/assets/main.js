// Draws each part of the page again when something that it shows has changed.

const pageWidth = () => document.body.clientWidth;
const PARTS = [
  [() => applySizes(view.typed), () => [view.typed]],
  [drawToolbar, () => [view, pageWidth()]],
  [drawTotals, () => [figures]],
  [drawIcicle, () => [figures, view.branch, view.metric]],
  [drawOpenFormula, () => [view.branch, view.metric]],
  [drawHeatMap, () => [figures, view.branch, view.metric, pageWidth()]],
  [drawGrowth, () => [figures, view.branch, view.metric, view.growing, pageWidth()]],
  [drawMemory, () => [figures, view.branch, pageWidth()]],
  [drawArena, () => [pageWidth()]],
  [drawTable, () => [view, NARROW_SCREEN.matches]],
].map(([drawPart, causes]) => [remembered(drawPart), causes]);

// `unknown` has the parts of the address that name nothing in this report.
function draw(unknown = []) {
  byId("unknown").hidden = !unknown.length;
  byId("unknown").textContent = `The address names what this report does not have: ${unknown.join(", ")}`;
  for (const [drawPart, causes] of PARTS) drawPart(...causes());
  revealFocus();
}

setUpToolbar();
setUpFields();
setUpGrowth();
listenToKeyboard();
window.onpopstate = followAddress;
window.onresize = () => draw();
followAddress();
