// The saved samples of all steps that have a text, in the order of a score.
import { get } from "./api.js";
import { empty, h, marked } from "./dom.js";
import { count, percent, plural } from "./format.js";
import { inOrder, scoreList } from "./groups.js";
import { binned, stepBars, stepsOf } from "./stepbars.js";

const maxHits = 100;

const total = (counts, name) => counts.reduce((sum, own) => sum + own[name], 0);

// Search adds up the head's answers, each of which goes on from where the last has stopped.
export class Search {
  async advance(query) {
    if (JSON.stringify(query) !== this.query) Object.assign(this, { query: JSON.stringify(query), covered: {} });
    const { hits, counts, from, to, steps, edition } = await get("samples/search", { ...query, ...this.covered });
    if (edition !== this.covered.edition) Object.assign(this, { hits: [], counts: new Map() });
    for (const [step, matches, rows] of counts) this.counts.set(step, { step, matches, rows });
    const kept = this.hits.filter((hit) => !counts.some(([step]) => step === hit.step));
    this.hits = [...kept, ...hits].sort((a, b) => Math.sign(b.rank - a.rank) || b.step - a.step || a.row - b.row).slice(0, maxHits);
    Object.assign(this, { covered: { from, to, edition }, left: steps - (to - from) });
  }

  scores() {
    return inOrder(this.hits.flatMap((hit) => Object.keys(hit.scores)));
  }

  render(view) {
    const phrase = view.get("q"), counts = [...this.counts.values()].sort((a, b) => a.step - b.step), matching = counts.filter((own) => own.matches);
    const at = (step, row) => view.link({ q: null, steps: null, step, row, mark: phrase }), matches = total(counts, "matches"), scores = this.scores();
    const summary = phrase
      ? `${count(matches)} of ${plural(total(counts, "rows"), "saved row")} ${matches === 1 ? "has" : "have"} this text${matches && this.left === 0 ? `, first in step ${count(matching[0].step)}` : ""}.`
      : `The run has saved ${plural(matches, "row")} of ${plural(counts.length, "step")}.`;
    const bins = binned(counts), shares = bins.map((bin) => total(bin, "matches") / total(bin, "rows")), most = Math.max(...shares);
    const bars = bins.map((bin, i) => ({ share: shares[i] / most, title: `${stepsOf(bin)}: ${percent(shares[i])}`, href: at((bin.find((own) => own.matches) ?? bin[0]).step) }));
    return [
      h("p.subset", summary, matches > this.hits.length && ` The first ${maxHits} in this order are listed.`, this.left > 0 && h("strong", ` ${plural(this.left, "step")} still to search…`)),
      phrase && matches > 0 && counts.length > 1 && h("section.card", stepBars(counts, bars, `up to ${percent(most)} of the saved rows, which favour extremes`)),
      h("section.card.flush", this.hits.length === 0 ? empty(this.left > 0 ? "Searching…" : "No saved sample matches.") : this.hits.map((hit) => h("a.hit", { href: at(hit.step, hit.row) },
        h("span.strong", `step ${count(hit.step)}`),
        h("div", hit.excerpts.map(({ column, text }) => h("div.excerpt", h("span.role", column, " "), text.trim() ? marked(text, phrase) : h("em.muted", "empty")))),
        scoreList(hit.scores, scores, view.get("sort"))))),
    ];
  }
}
