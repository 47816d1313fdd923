// What has happened to a run, newest first.
import { get } from "./api.js";
import { choice, empty, h, pill, search, show } from "./dom.js";
import { ago, count, plural } from "./format.js";

const routine = ["checkpoint", "placed"];

// opened outlasts the redrawing of a list.
const opened = new Set();

// detail folds a stack trace or the end of a log away.
export function detail(name, text) {
  const ontoggle = (event) => (event.target.open ? opened.add(name) : opened.delete(name));
  return text ? h("details", { open: opened.has(name), ontoggle }, h("summary", h("code", text.trimEnd().split("\n").at(-1))), h("pre", text)) : null;
}

export function eventList(events) {
  return h("ol.events", events.toReversed().map((event) => h("li", { "data-kind": event.kind },
    h("div.when", pill(event.kind, event.kind === "leader" ? "warn" : undefined), h("span.muted", `step ${count(event.step)}`), h("span.muted", ago(event.time))),
    h("div.what", h("div.message", event.message), detail(`${event.time} ${event.seq}`, event.detail)))));
}

export function eventsTab(_, refreshNow) {
  let everything = false, filter = "";
  const list = h("section.card.roomy"), totals = h("span.muted");
  const kinds = choice([[false, "Notable"], [true, "With checkpoints and placements"]], false, (value) => ((everything = value), refreshNow()));
  const node = h("div", h("div.toolbar", search("Filter events", (text) => ((filter = text), refreshNow())), kinds, h("span.spacer"), totals), list);

  async function refresh(run) {
    const { events, counts } = await get("events", { run: run.id });
    const written = Object.values(counts ?? {}).reduce((sum, n) => sum + n, 0);
    totals.textContent = plural(written, "event") + (written > events.length ? "; the oldest are only in events.jsonl" : "");
    const wanted = (event) => (everything || !routine.includes(event.kind)) && `${event.kind} ${event.message} ${event.detail ?? ""}`.toLowerCase().includes(filter);
    show(list, events.filter(wanted), (kept) => (kept.length ? eventList(kept) : empty("No event matches.")));
  }
  return { node, refresh };
}
