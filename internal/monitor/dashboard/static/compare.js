// Several runs in the same charts, and the settings that they differ in.
import { get, getRun, orAbsent } from "./api.js";
import { empty, h, palette, pill, show, swatch } from "./dom.js";
import { count, duration, naturally } from "./format.js";
import { allCharts } from "./metrics.js";
import { stepSeconds } from "./stages.js";
import { link } from "./view.js";

// There are this many colors.
const maxRuns = 10;
// Unlike runs differ in dozens of settings, which would push the charts out of view.
const fewSettings = 8;

// A setting that all runs have says more than one that some lack.
const lacking = ({ values }) => values.filter((value) => value === null).length;

function settingsTable(view, ids, facts, { differences, problems }) {
  const all = differences.toSorted((a, b) => lacking(a) - lacking(b) || naturally(a.key, b.key)), shown = view.has("settings") ? all : all.slice(0, fewSettings);
  const row = (name, cells) => h("tr", h("th", name), cells.map((cell) => h("td", cell)));
  const absent = (run) => h("span.muted", problems[run] ? "unknown" : "not set");
  const more = h("button", { onclick: () => view.go({ settings: view.has("settings") ? null : "all" }) }, view.has("settings") ? "Show fewer" : `Show all ${count(all.length)} settings that differ`);
  return [
    h("div.scroll", h("table.differences", { style: { "--runs": ids.length } },
      h("thead", h("tr", h("th"), ids.map((id, run) => h("th", h("a.strong", { href: link({ run: id }) }, swatch(palette(run)), id))))),
      h("tbody", row("State", facts.map((own) => pill(own?.state ?? "gone"))), row("Step", facts.map((own) => own?.step)), row("Step time", facts.map((own) => own?.time))),
      h("tbody", shown.map(({ key, values }) => row(key, values.map((value, run) => value ?? absent(run))))))),
    all.length > fewSettings && h("div.foot", more),
    all.length === 0 && problems.filter((problem) => !problem).length > 1 && h("div.foot.muted", "No setting differs."),
  ];
}

export function comparePage(view) {
  const ids = view.all("run"), table = h("section.card.flush", empty("Reading the runs…")), attention = h("div");
  if (ids.length === 0 || ids.length > maxRuns) {
    return { node: h("div.banner.warn", `From 1 to ${maxRuns} runs can be compared, not ${ids.length}.`), async refresh() {} };
  }
  const charts = allCharts(ids, view, ids.map((id, run) => h("span.legend", swatch(palette(run)), id)));
  let settings, readFor;

  async function refresh() {
    const runs = await Promise.all(ids.map((id) => getRun(id).catch(orAbsent))), states = JSON.stringify(runs.map((run) => [run?.state, run?.step > 0]));
    if (readFor !== states) [settings, readFor] = [await get("differences", { run: ids }), states];
    const facts = runs.map((run) => run && { state: run.state, step: count(run.step), time: run.timing ? duration(stepSeconds(run.timing)) : "–" });
    const problems = ids.map((id, run) => {
      if (!runs[run]) return `${id} is left out: its folder has been moved or deleted.`;
      return settings.problems[run] && `The settings of ${id} are left out: ${settings.problems[run]}.`;
    });
    show(attention, problems, () => problems.filter(Boolean).map((problem) => h("div.banner.warn", problem)));
    show(table, [facts, settings, view.has("settings")], () => settingsTable(view, ids, facts, settings));
    await charts.refresh(runs.filter(Boolean));
  }
  return { node: h("div", h("div.toolbar", h("h1", "Compare"), h("span.muted", "The table has the settings that differ.")), attention, table, charts.node), refresh, close: charts.close };
}
