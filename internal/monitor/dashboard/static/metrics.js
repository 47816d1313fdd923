// All of the charts of one run, or of several.
import { Charts } from "./charts.js";
import { empty, h, search, show } from "./dom.js";
import { headline, naturally } from "./format.js";

const sectionOf = (key) => (key.startsWith("@") ? "Speed" : key.includes("/") ? key.split("/")[0] : "Other");

// Sections that say whether the run learns come first, and in each the mean.
function sections(keys) {
  const order = [...new Set([...headline(keys), ...keys].map(sectionOf))];
  const rank = (key) => (key.endsWith("/mean") || key === "@step seconds" ? 0 : key.startsWith("@seconds in") ? 2 : 1);
  const sorted = keys.toSorted((a, b) => rank(a) - rank(b) || naturally(a, b));
  return order.map((name) => [name, sorted.filter((key) => sectionOf(key) === name)]);
}

// Its refresh takes the overview of each run.
export function allCharts(runs, refreshNow, ...tools) {
  let filter = "";
  const charts = new Charts(runs, refreshNow), body = h("div");
  const filterBox = search("Filter metrics", (text) => ((filter = text), refreshNow()));
  const node = h("div", h("div.toolbar.sticky", filterBox, tools.length ? tools : h("span.muted", "Drag to zoom, double-click to zoom out."), h("span.spacer"), charts.controls()), body);

  function refresh(overviews) {
    const all = [...new Set(overviews.flatMap((run) => run.keys))];
    const words = filter.split(/\s+/).filter(Boolean);
    show(body, [all.filter((key) => words.every((word) => key.toLowerCase().includes(word))), all.length], ([keys]) => {
      if (keys.length === 0) return empty(all.length ? "No metric matches." : "There are no metrics until the first step has ended.");
      return sections(keys).map(([name, members]) => h("section.card", h("h2", name), h("div.charts", members.map((key) => charts.node(key)))));
    });
    return charts.refresh(overviews);
  }
  return { node, refresh, close: () => charts.close() };
}

export function metricsTab(parameters, refreshNow) {
  const all = allCharts([parameters.get("run")], refreshNow);
  return { ...all, refresh: (run) => all.refresh([run]) };
}
