// The frame around a run's pages: its name, state and tabs, and whatever needs attention.
import { contact, getRun } from "./api.js";
import { empty, h, pill, show } from "./dom.js";
import { detail, eventsTab, logLinks } from "./events.js";
import { ago, count } from "./format.js";
import { logsTab } from "./logs.js";
import { metricsTab } from "./metrics.js";
import { overviewTab } from "./overview.js";
import { samplesTab } from "./samples.js";
import { isStalled } from "./stages.js";
import { timelineTab } from "./timeline.js";
import { link } from "./view.js";

// A tab is like a page, but its refresh is given the run.
const tabs = new Map([["overview", overviewTab], ["metrics", metricsTab], ["timeline", timelineTab], ["samples", samplesTab], ["events", eventsTab], ["logs", logsTab]]);

function notices({ id, state, reason, detail: text, logs, problems, stalledSince }) {
  return [
    state === "interrupted"
      ? h("div.banner.warn", h("strong", "Interrupted: "), "no head is driving this run. Its head was killed, or its cluster has no leader. It goes on once a leader is back, or with `--resume`.")
      : reason && h(`div.banner.${state === "failed" ? "bad" : "warn"}`, h("strong", `${state[0].toUpperCase()}${state.slice(1)}: `), reason, logLinks(id, logs), detail("outcome", text)),
    stalledSince && h("div.banner.warn", h("strong", "Stalled: "), "the last step ended ", ago(stalledSince), ". The run is starting again, or stuck in a call."),
    problems.map((problem) => h("div.banner.warn", problem)),
  ];
}

export function runPage(view) {
  const id = view.get("run"), here = tabs.has(view.get("page")) ? view.get("page") : "overview";
  const tab = tabs.get(here)(view);
  const title = h("div.title"), attention = h("div", empty("Reading the run…")), failures = h("span"), unread = empty("This page cannot be read without the head.");
  const links = [...tabs.keys()].map((page) => h(page === here ? "a.here" : "a", { "data-page": page }, page, page === "events" && failures));
  const linkTabs = () => links.forEach((tab) => (tab.href = link({ run: id, page: tab.dataset.page, zoom: view.get("zoom") })));
  const node = h("div", h("div.heading", title, h("nav.tabs", links)), attention, unread, tab.node);
  let filled = false;
  tab.node.hidden = unread.hidden = true;
  linkTabs();

  async function refresh() {
    linkTabs();
    const run = await getRun(id).finally(() => attention.querySelector(".empty")?.remove());
    if (!node.isConnected) return;
    tab.node.hidden = !unread.hidden;
    document.title = `${run.state === "running" ? `${count(run.step)}/${count(run.steps)}` : run.state} · ${run.name || id} · Callboard`;
    show(title, [run.name, run.state], () => [h("h1", run.name || id), pill(run.state), h("span.muted.path", { title: run.out }, run.out.endsWith(id) ? "" : `${id} · `, run.out)]);
    show(failures, run.counts?.failure ?? 0, (n) => n > 0 && pill(count(n), "bad"));
    const { state, reason, logs, problems } = run;
    show(attention, { id, state, reason, detail: run.detail, logs, problems, stalledSince: isStalled(run) ? run.updated : null }, notices);
    await tab.refresh(run).then(() => (filled = true)).finally(() => {
      unread.hidden = filled || !contact.lost;
      tab.node.hidden = !unread.hidden;
    });
  }
  return { node, refresh, close: tab.close };
}
