// Ties the three views together.

function zoom(branch) {
  view.branch = branch;
  drawIcicle();
  filterNodes();
}

function chooseMetric(chosen) {
  view.metric = chosen;
  const buttons = Object.entries(data.metrics).map(([metric, title]) =>
    element("button", { value: metric, ariaPressed: String(metric === chosen), onclick: () => chooseMetric(metric) }, title),
  );
  byId("metrics").replaceChildren(...buttons);
  drawIcicle();
  sortNodes(chosen, true);
}

byId("search").oninput = filterNodes;
byId("previous").onclick = () => showPage(listing.page - 1);
byId("next").onclick = () => showPage(listing.page + 1);
window.onresize = drawMemory;
chooseMetric(view.metric);
drawMemory();
