// All of the charts of one run, or of several, below one that has the metrics of the user's choice.
import { Charts } from "./charts.js";
import { filterBox, offer } from "./controls.js";
import { card, empty, h, show } from "./dom.js";
import { naturally } from "./format.js";
import { headline, keyLabel, overviewCharts, withEvaluation } from "./keys.js";

const maxChosen = 8;

const sectionOf = (key) => (key.startsWith("@") ? "Speed" : key.includes("/") ? key.split("/")[0] : "Other");

// Sections that say whether the run learns come first, and in each the mean.
function sections(keys) {
  const order = [...new Set([...headline(keys), ...keys].map(sectionOf))];
  const rank = (key) => (key.endsWith("/mean") || key === "@step seconds" ? 0 : key.startsWith("@seconds in") ? 2 : 1);
  const sorted = keys.toSorted((a, b) => rank(a) - rank(b) || naturally(a, b));
  return order.map((name) => [name, sorted.filter((key) => sectionOf(key) === name)]);
}

// Its refresh takes the overview of each run.
export function allCharts(runs, view, ...tools) {
  let chosen = [];
  const charts = new Charts(runs, view), own = h("div.chosen"), body = h("div");
  const add = h("select", { "aria-label": "Add a metric", onchange: () => view.go({ chart: [...chosen, add.value] }) });
  const remove = (key) => view.go({ chart: chosen.filter((other) => other !== key) });
  const hint = h("span.muted.hint", "Drag to zoom, double-click to zoom out, click for a step's samples."), together = card(["Together", h("span.spacer"), add], own);
  const node = h("div", h("div.toolbar.sticky", filterBox(view, "filter", "Filter metrics"), tools.length ? tools : hint, h("span.spacer"), charts.controls()), together, body);

  async function refresh(overviews) {
    const all = [...new Set(overviews.flatMap((run) => run.keys))].sort(naturally), words = (view.get("filter") ?? "").toLowerCase().split(/\s+/);
    chosen = view.has("chart") ? view.all("chart").slice(0, maxChosen) : overviewCharts(all)[0] ?? [];
    together.hidden = chosen.length === 0 || (view.has("filter") && !view.has("chart"));
    add.disabled = chosen.length >= maxChosen;
    offer(add, [["", "Add a metric…"], ...all.filter((key) => !chosen.includes(key)).map((key) => [key, keyLabel(key)])], "");
    show(own, chosen, () => chosen.length > 0 && charts.node(chosen, chosen.length > 1 && remove));
    show(body, [all.filter((key) => words.every((word) => key.toLowerCase().includes(word))), all.length], ([keys]) => {
      if (keys.length === 0) return empty(all.length ? "No metric matches." : "There are no metrics until the first step has ended.");
      return sections(keys).map(([name, members]) => card(name, h("div.charts", members.map((key) => charts.node(withEvaluation(key, all))))));
    });
    return charts.refresh(overviews);
  }
  return { node, refresh, close: () => charts.close() };
}

export function metricsTab(view) {
  const all = allCharts([view.get("run")], view);
  return { ...all, refresh: (run) => all.refresh([run]) };
}
