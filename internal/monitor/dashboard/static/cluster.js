// Heads, workers, GPUs with their owners, and actors.
import { get } from "./api.js";
import { filterBox } from "./controls.js";
import { bar, card, empty, h, palette, pill, show, swatch, table } from "./dom.js";
import { bytes, count, naturally, number, plural } from "./format.js";
import { link } from "./view.js";

const maxActorRows = 500;

const modelKey = ({ run, model }) => `${run} ${model}`;
const actorName = ({ model, replica, rank }) => `${model}.${replica}.${rank}`;

const inTrouble = (worker) => worker.state === "lost" || (worker.gpus ?? []).some((gpu) => gpu.unhealthy);

function gpuCell(gpu, owners, color) {
  const strangers = (gpu.processes ?? []).filter((process) => !process.actor_pid && process.memory != null);
  const title = [
    `GPU ${gpu.index}: ${gpu.model}`, gpu.uuid, `${gpu.memory_used == null ? "" : `${bytes(gpu.memory_used)} of `}${bytes(gpu.memory)}`,
    ...owners.map((actor) => `${actor.run} ${actorName(actor)}`), ...strangers.map(({ pid, memory }) => `pid ${pid}, which is no actor, holds ${bytes(memory)}`),
  ];
  const holders = owners.slice(0, 3).map((actor) => h("div.name", swatch(color(actor)), actorName(actor)));
  return h(`div.gpu.${gpu.unhealthy ? "broken" : owners.length ? "" : "free"}`, { title: title.join("\n") },
    h("div.line.muted", h("span", `GPU ${gpu.index}`), gpu.utilization != null && h("span", `${gpu.utilization}% busy`)),
    gpu.unhealthy ? h("div.bad-text", `cordoned: ${gpu.unhealthy}`) : holders.length ? holders : h("div.muted", "free"),
    owners.length > holders.length && h("div.muted", `and ${owners.length - holders.length} more`),
    strangers.length > 0 && h("div.warn-text", `others hold ${bytes(strangers.reduce((sum, { memory }) => sum + memory, 0))}`),
    gpu.memory_used != null && [h("div.spacer"), h("div.muted", `${number(gpu.memory_used / 2 ** 30, 3)} / ${bytes(gpu.memory)}`), bar(gpu.memory_used / gpu.memory, gpu.memory_used > 0.95 * gpu.memory ? "var(--warn)" : "var(--idle)")]);
}

function workerRow(worker, actors, color) {
  const gpus = worker.gpus ?? [], withoutGPU = [...Map.groupBy(actors.filter((actor) => !actor.gpus?.length), modelKey).values()];
  return h("div.worker",
    h("div",
      h("div", h("strong", worker.addr), " ", pill(worker.state)),
      h("div.muted", `${number(worker.cpus)} CPUs · ${bytes(worker.memory)}`, gpus.length > 0 && ` · ${gpus.length} × ${gpus[0].model}`),
      worker.state !== "lost" && worker.store_size > 0 && h("div.muted", `store ${bytes(worker.store_used)} of ${bytes(worker.store_size)}`),
      h("div.muted", Object.entries(worker.labels ?? {}).map(([key, value]) => `${key}=${value}`).join(" "))),
    h("div",
      worker.state === "lost"
        ? h("div.bad-text", "It has gone silent, so nothing is placed on it.")
        : h("div.gpus", gpus.map((gpu) => gpuCell(gpu, actors.filter((actor) => actor.gpus?.includes(gpu.index)), color))),
      h("div.legends", withoutGPU.map((same) => h("span.legend", { title: same[0].run }, swatch(color(same[0])), same[0].model, h("span.muted", ` ×${same.length}`)))),
      (worker.gpu_notes ?? []).map((note) => h("div.muted", note))));
}

function tiles({ heads, workers, actors }) {
  const gpus = workers.filter((worker) => worker.state !== "lost").flatMap((worker) => worker.gpus ?? []);
  const tile = (label, part, whole, words, note) => h("div.tile", h("div.muted", label), h("div.figure", count(part), h("small", ` / ${count(whole)} ${words}`)), h("div.note.muted", note));
  const cordoned = gpus.filter((gpu) => gpu.unhealthy).length;
  const leader = heads.find((head) => head.leader);
  return [
    tile("Heads", heads.filter((head) => head.reachable).length, heads.length, "answer", leader ? `${leader.addr} leads` : "none leads"),
    leader && [
      tile("Workers", workers.filter((worker) => worker.state === "ready").length, workers.length, "ready"),
      tile("GPUs", gpus.filter((gpu) => gpu.owners?.length).length, gpus.length, "in use", [gpus.some((gpu) => gpu.simulated) && "simulated", cordoned && `${cordoned} cordoned`].filter(Boolean).join(", ")),
      tile("Actors", actors.filter((actor) => actor.pid).length, actors.length, "ready", `of ${plural(new Set(actors.map((actor) => actor.run)).size, "run")}`),
    ],
  ];
}

export function clusterPage(view) {
  const problems = h("div"), figures = h("div.tiles"), legend = h("span.legends.aside"), workers = h("div", empty("Asking the heads…")), actors = h("div"), heads = h("div.legends");
  const node = h("div", h("div.toolbar", h("h1", "Cluster")), problems, figures, card(["Workers", legend], workers), card("Heads", heads),
    card(["Actors", h("span.spacer"), filterBox(view, "filter", "Filter actors")], actors));

  async function refresh() {
    const status = await get("cluster");
    if (!status) throw new Error("This dashboard shows folders, and knows of no cluster.");
    const models = [...new Set(status.actors.filter((actor) => !actor.model.startsWith("_")).map(modelKey))];
    const color = (actor) => (actor.model.startsWith("_") ? "var(--own)" : palette(models.indexOf(modelKey(actor))));
    const byWorker = Map.groupBy(status.actors, (actor) => actor.worker), hasFolder = new Set(status.runs.filter((run) => run.out).map((run) => run.id));
    show(problems, status.problems, (all) => all.length > 0 && h(`div.banner.${status.state === "degraded" ? "warn" : "bad"}`, all.map((problem) => h("div", problem))));
    show(figures, status, tiles);
    show(legend, models, () => models.map((key, index) => h("span.legend", swatch(palette(index)), key)));
    show(heads, status.heads, (all) => all.map((head) => h("span.legend", head.addr, " ", pill(head.leader ? "leader" : head.reachable ? "follower" : "unreachable"))));
    show(workers, [status.workers, status.actors], () => (status.workers.length
      ? status.workers.toSorted((a, b) => inTrouble(b) - inTrouble(a) || naturally(a.addr, b.addr)).map((worker) => workerRow(worker, byWorker.get(worker.addr) ?? [], color))
      : empty(status.heads.some((head) => head.leader) ? "No worker has joined." : "Only a leader knows the workers.")));
    show(actors, status.actors.filter((actor) => view.matches("filter", `${actor.run} ${actorName(actor)} ${actor.worker} ${actor.pid}`)), (kept) => [
      kept.length === 0 ? empty(view.has("filter") ? "No actor matches." : "No actor is known.") : table(["Actor", "Run", "Worker", "GPUs", "#GPU memory", "#Process", ""], kept.slice(0, maxActorRows).map((actor) => [
        [swatch(color(actor)), actorName(actor)],
        hasFolder.has(actor.run) ? h("a", { href: link({ run: actor.run }) }, actor.run) : actor.run,
        actor.worker, actor.gpus?.join(", "), actor.gpu_memory != null && bytes(actor.gpu_memory), actor.pid || pill("starting"),
        hasFolder.has(actor.run) && h("a", { href: link({ run: actor.run, page: "logs", log: actorName(actor) }) }, "log"),
      ])),
      kept.length > maxActorRows && empty(`These are the first ${maxActorRows} of ${count(kept.length)}; the filter finds the others.`),
    ]);
  }
  return { node, refresh };
}
