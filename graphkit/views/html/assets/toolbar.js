// The bar that stays at the top: the search, the metric, and the way back up from the open module.

function setUpToolbar() {
  byId("metric").append(...drawnMetrics.map((name) => element("option", { value: name }, metrics[name].label)));
  byId("metric").onchange = ({ target }) => choose({ metric: target.value, sort: "", isReversed: false, page: 0 });
  byId("search").oninput = ({ target }) => {
    choose({ search: target.value, page: 0 }, "search");
    byId("listing").scrollIntoView();
  };
  byId("search").onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== "ArrowDown") return;
    event.preventDefault();
    stopsIn(byId("rows"))[0]?.focus();
  };
}

function drawToolbar() {
  byId("metric").value = view.metric;
  if (byId("search").value !== view.search) byId("search").value = view.search;
  const steps = routeTo(view.branch).map((branch) => {
    const attributes = {
      "data-key": branch,
      "aria-current": branch === view.branch,
      onclick: () => openBranch(branch),
    };
    return element("button", attributes, branchName(branch, Math.max(branches.parent[branch], 0)));
  });
  refill(byId("trail"), steps, -1);
  document.title = `${view.branch ? `${branchName(view.branch)} in ` : ""}${data.name}: costs`;
  document.documentElement.style.scrollPaddingTop = `${byId("toolbar").offsetHeight + 8}px`;
}
