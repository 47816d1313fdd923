// What has happened to a run, newest first.
import { get } from "./api.js";
import { choice, filterBox } from "./controls.js";
import { empty, fold, h, pill, show } from "./dom.js";
import { ago, count, plural } from "./format.js";
import { link } from "./view.js";

const routine = ["checkpoint", "placed"];

const lastLine = (text) => text.trimEnd().split("\n").at(-1);

// detail folds a stack trace or the end of a log away.
export const detail = (name, text) => (text ? fold(name, h("code", lastLine(text)), h("pre", text)) : null);

// With an event, the links lead to its last line in the process that ran then, or else to that one's end.
export function logLinks(run, logs, { time, detail: text } = {}) {
  const near = lastLine(text ?? "").slice(0, 80);
  return logs?.length > 0 && h("div.links", logs.map((log) => h("a", { href: link({ run, page: "logs", log, time, near }) }, `Log of ${log}`)));
}

export function eventList(run, events) {
  return h("ol.events", events.toReversed().map((event) => h("li", { "data-kind": event.kind },
    h("div.when", pill(event.kind, event.kind === "leader" ? "warn" : undefined), h("span.muted", `step ${count(event.step)}`), h("span.muted", ago(event.time))),
    h("div.what", h("div.message", event.message), logLinks(run, event.logs, event), detail(`${event.time} ${event.seq}`, event.detail)))));
}

export function eventsTab(view) {
  const list = h("section.card.roomy"), totals = h("span.muted"), kinds = choice(view, "kinds", [[null, "Notable"], ["all", "With checkpoints and placements"]]);
  const node = h("div", h("div.toolbar", filterBox(view, "filter", "Filter events"), kinds, h("span.spacer"), totals), list);

  async function refresh(run) {
    const { events, counts } = await get("events", { run: run.id });
    const written = Object.values(counts ?? {}).reduce((sum, n) => sum + n, 0);
    totals.textContent = plural(written, "event") + (written > events.length ? "; the oldest are only in events.jsonl" : "");
    const wanted = (event) => (view.has("kinds") || !routine.includes(event.kind)) && view.matches("filter", `${event.kind} ${event.message} ${event.detail ?? ""}`);
    show(list, events.filter(wanted), (kept) => (kept.length ? eventList(run.id, kept) : empty("No event matches.")));
  }
  return { node, refresh };
}
