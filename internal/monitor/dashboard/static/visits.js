// One held-out prompt, in each evaluation that has saved it.
import { empty, h } from "./dom.js";
import { count, number, plural } from "./format.js";
import { Layout } from "./groups.js";
import { binned, stepBars, stepsOf } from "./stepbars.js";

function rewardBars(visits, at) {
  const scored = visits.filter((visit) => visit.reward !== null), bins = binned(scored);
  const means = bins.map((bin) => bin.reduce((sum, visit) => sum + visit.reward, 0) / bin.length), low = Math.min(0, ...means), high = Math.max(1, ...means);
  const bars = bins.map((bin, i) => ({ share: (means[i] - low) / (high - low), title: `${stepsOf(bin)}: ${number(means[i])}`, href: at(bin[0].step) }));
  return scored.length > 1 && stepBars(scored, bars, `its reward, from ${number(low)} to ${number(high)}`);
}

export function visitList(view, { visits, evaluations }) {
  const shown = visits.filter((visit) => visit.rows), at = (step) => view.link({ follow: null, step });
  if (shown.length === 0) return h("section.card", empty("No evaluation has saved this prompt."));
  const layout = new Layout(shown.flatMap((visit) => visit.rows));
  const title = (step) => h("a.strong", { href: at(step) }, step === 0 ? "Before training" : `Step ${count(step)}`);
  return [
    h("p.subset", `This prompt was saved by ${count(visits.length)} of ${plural(evaluations, "evaluation")}.`,
      visits.length < evaluations && " It was among their extremes; the prompts that are picked at random are the same in all.",
      shown.length < visits.length && ` ${shown.length} of them are shown, evenly apart.`),
    h("section.card.group", h("div.about", layout.head()), rewardBars(visits, at),
      layout.grid(shown.flatMap(({ step, rows }) => rows.map((row) => layout.sample(row, { title: title(step) }))))),
  ];
}
