// A small bar chart over steps, whose bars are links.
import { h } from "./dom.js";
import { count } from "./format.js";

const maxBars = 100;

// binned divides items that are in order of their steps among the bars.
export const binned = (items) => [...Map.groupBy(items, (_, at) => Math.floor(at / Math.ceil(items.length / maxBars))).values()];

export const stepsOf = (bin) => (bin.length > 1 ? `steps ${count(bin[0].step)} to ${count(bin.at(-1).step)}` : `step ${count(bin[0].step)}`);

// A bar has a share from 0 to 1, a title and an address.
export function stepBars(items, bars, caption) {
  return h("figure.step-bars",
    h("div.columns", bars.map(({ share, title, href }) => h("a", { href, title, "aria-label": title }, h("span", { style: { height: share > 0 ? `max(${100 * share}%, 2px)` : "0" } })))),
    h("figcaption.muted", h("span", `step ${count(items[0].step)}`), h("span", caption), h("span", `step ${count(items.at(-1).step)}`)));
}
