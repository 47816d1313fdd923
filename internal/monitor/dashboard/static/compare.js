// Several runs in the same charts, and the settings that they differ in.
import { get } from "./api.js";
import { empty, h, link, palette, pill, show, swatch, table } from "./dom.js";
import { count, duration, naturally } from "./format.js";
import { allCharts } from "./metrics.js";
import { stepSeconds } from "./stages.js";

// There are this many colors.
const maxRuns = 10;

export function comparePage(parameters, refreshNow) {
  const ids = parameters.getAll("run"), differences = h("section.card.flush", empty("Reading the runs…"));
  if (ids.length === 0 || ids.length > maxRuns) {
    return { node: h("div.banner.warn", `From 1 to ${maxRuns} runs can be compared, not ${ids.length}.`), async refresh() {} };
  }
  const charts = allCharts(ids, refreshNow, ids.map((id, run) => h("span.legend", swatch(palette(run)), id)));
  let settings;

  async function refresh() {
    settings ??= await Promise.all(ids.map((run) => get("settings", { run })));
    const runs = await Promise.all(ids.map((run) => get("run", { run })));
    const differing = [...new Set(settings.flatMap(Object.keys))].filter((key) => new Set(settings.map((own) => own[key])).size > 1).sort(naturally);
    const facts = runs.map(({ state, step, timing }) => [state, count(step), timing ? duration(stepSeconds(timing)) : "–"]);
    show(differences, facts, () => table(["Run", "State", "#Step", "#Step time", ...differing], facts.map(([state, ...figures], run) => [
      h("a.strong.unbroken", { href: link({ run: ids[run] }) }, swatch(palette(run)), ids[run]), pill(state), ...figures, ...differing.map((key) => settings[run][key] ?? "–"),
    ])));
    await charts.refresh(runs);
  }
  return { node: h("div", h("div.toolbar", h("h1", "Compare"), h("span.muted", "The table has the settings that differ.")), differences, charts.node), refresh, close: charts.close };
}
