// Lets the keyboard reach everything. A group of cells, boxes or rows is one stop for Tab, and arrows move within it.

const STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -Infinity, End: Infinity };

const stopsIn = (group) => [...group.querySelectorAll("[data-key]")].filter((stop) => stop.getClientRects().length);
const stepped = (place, key, count) => Math.min(Math.max(place + STEPS[key], 0), count - 1);

function makeTabStop(group, chosen) {
  for (const stop of group.querySelectorAll("[data-key]")) stop.setAttribute("tabindex", stop === chosen ? 0 : -1);
}

// Replaces a group's content. The focus goes to the stop with the same key, or else to the one at `fallback`.
function refill(group, children, fallback = 0) {
  const hadFocus = group.contains(document.activeElement);
  const key = group.querySelector('[tabindex="0"]')?.dataset.key;
  group.replaceChildren(...children);
  const stops = stopsIn(group);
  const chosen = stops.find((stop) => stop.dataset.key === key) ?? stops.at(fallback);
  makeTabStop(group, chosen);
  if (hadFocus) (chosen ?? byId("search")).focus({ preventScroll: true });
}

let lastFocused = null;

// Scrolls to a stop that the keyboard has just reached, which a new layout may have moved out of sight.
function revealFocus() {
  const stop = document.querySelector("#icicle :focus-visible, #heat-map :focus-visible");
  if (stop !== lastFocused) stop?.scrollIntoView({ block: "nearest" });
  lastFocused = stop;
}

function listenToGroup(group) {
  group.addEventListener("focusin", ({ target }) => target.dataset.key && makeTabStop(group, target));
  group.addEventListener("keydown", (event) => {
    const stops = stopsIn(group);
    const place = stops.indexOf(event.target);
    if (place < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key in STEPS) stops[stepped(place, event.key, stops.length)].focus();
    else if (event.key === "Enter" || event.key === " ") event.target.dispatchEvent(new MouseEvent("click"));
    else return;
    event.preventDefault();
  });
}

function listenToKeyboard() {
  document.querySelectorAll("[data-group]").forEach(listenToGroup);
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    byId("search").select();
  });
}
