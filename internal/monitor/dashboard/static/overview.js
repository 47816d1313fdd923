// A run at a glance: is it learning, and the right thing, what is the slow part, and what just broke?
import { isLive, now } from "./api.js";
import { Charts } from "./charts.js";
import { bar, card, empty, h, show } from "./dom.js";
import { eventList } from "./events.js";
import { flowGraph } from "./flow.js";
import { ago, bytes, compact, count, duration, percent, plural } from "./format.js";
import { overviewCharts } from "./keys.js";
import { bottleneck, isOwn, isStalled, shares, stageColor, stepSeconds, workSeconds } from "./stages.js";
import { link } from "./view.js";

const tile = (label, value, note) => h("div.tile", h("div.muted", label), h("div.figure", value), h("div.note.muted", note));

function tiles(run) {
  const { timing, checkpoint } = run, moves = timing && !isStalled(run), left = timing && stepSeconds(timing) * (run.steps - run.step);
  const end = new Date(now() + left * 1000).toLocaleString([], { weekday: "short", hour: "2-digit", minute: "2-digit" });
  const rate = (total) => compact(Number((total / workSeconds(timing)).toPrecision(3)));
  return [
    tile("Step", [count(run.step), h("small", ` / ${count(run.steps)}`)], bar(run.step / run.steps)),
    isLive(run)
      ? tile("Time left", moves ? duration(Math.ceil(left)) : "–", moves && `ends about ${end}`)
      : tile("Ran for", timing ? duration(timing.seconds) : "–", run.updated && ["last step ", ago(run.updated)]),
    tile("Step time", timing ? duration(stepSeconds(timing)) : "–", run.step > 0 && isLive(run) && run.updated && ["last step ", ago(run.updated)]),
    tile("Throughput", timing ? [rate(timing.rows), h("small", " samples/s")] : "–", timing?.tokens > 0 && `${rate(timing.tokens)} tokens/s`),
    timing?.gpu_memory > 0 && tile("GPU memory", bytes(timing.gpu_memory), "peak, on the fullest GPU"),
    tile("Checkpoint", checkpoint ? [h("small", "step "), count(checkpoint.step)] : "none", checkpoint && ["saved ", ago(checkpoint.time)]),
  ];
}

const bars = (rows) => h("div.bars", rows.map(([name, share, color]) => [h("span.name", { title: name }, name), bar(share, color), h("span.number", percent(share))]));

function breakdown({ plan, timing }) {
  if (!timing) return null;
  const stages = shares(timing).filter(([name, share]) => share >= 0.005 || !isOwn(plan, name));
  const rest = 1 - stages.reduce((sum, [, share]) => sum + share, 0);
  const idle = Object.entries(timing.idle).filter(([model]) => !model.startsWith("_")).sort((a, b) => a[1] - b[1]);
  return [
    h("div", h("h3", "Share of a step's time"), bars([
      ...stages.map(([name, share]) => [name, share, stageColor(plan, name)]),
      ...(rest >= 0.005 ? [["between calls", rest, "var(--idle)"]] : []),
    ])),
    h("div", h("h3", "Time that each model is idle"), bars(idle.map(([model, seconds]) => [model, seconds / timing.seconds, "var(--idle)"]))),
  ];
}

function verdict(run) {
  const slowest = bottleneck(run.timing);
  if (!slowest) return null;
  const over = isLive(run) ? `the last ${plural(run.timing.steps, "step")}` : "the run";
  return [h("strong", slowest[0]), ` is the slow part, with ${percent(slowest[1])} of the time over ${over}`];
}

function troubles({ id, notable, counts }) {
  if (!notable?.length) return empty("Nothing has failed.");
  const totals = ["failure", "restart", "rollback"].filter((kind) => counts[kind]).map((kind) => plural(counts[kind], kind));
  return [h("div.recent", eventList(id, notable)), h("a.footer", { href: link({ run: id, page: "events" }) }, totals.length ? `${totals.join(", ")} in all` : "All events", " →")];
}

function notice(run, { kind, step, title, detail, metrics }) {
  const to = (words, parameters) => h("a", { href: link({ run: run.id, ...parameters }) }, words);
  return h("div.banner.warn.symptom", { "data-kind": kind },
    h("div", h("strong", title), `, since step ${count(step)}`), h("div", detail),
    h("div.links", to("Chart", { page: "metrics", chart: metrics }), run.samples && [to("Latest samples", { page: "samples" }), to("Samples from when it began", { page: "samples", step })]));
}

export function overviewTab(view) {
  const charts = new Charts([view.get("run")], view), symptoms = h("div");
  const figures = h("div.tiles"), curves = h("div.charts.pairs"), recent = h("div.troubles"), slow = h("span.aside"), graph = h("div.scroll"), time = h("div.halves");
  const node = h("div", figures, symptoms,
    h("div.split", card(["Learning", h("span.spacer"), charts.controls()], curves), card("Failures and recoveries", recent)),
    card(["Time", slow], graph, time));

  async function refresh(run) {
    const { id, notable, counts, plan, timing } = run;
    show(figures, [run, isStalled(run)], () => tiles(run));
    show(symptoms, [run.symptoms, Boolean(run.samples)], () => run.symptoms?.map((symptom) => notice(run, symptom)));
    show(curves, overviewCharts(run.keys), (all) => (all.length ? all.map((keys) => charts.node(keys)) : empty("There are no metrics until the first step has ended.")));
    show(recent, { id, notable, counts }, troubles);
    show(slow, [timing, run.state], () => verdict(run));
    show(graph, { plan, timing, width: graph.clientWidth }, (data) => (plan ? flowGraph(data) : empty("The run's folder has no plan to draw.")));
    show(time, { plan, timing }, breakdown);
    return charts.refresh([run]);
  }
  return { node, refresh, close: () => charts.close() };
}
