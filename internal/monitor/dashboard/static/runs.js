// The list of runs.
import { get } from "./api.js";
import { bar, empty, h, link, pill, search, show, table } from "./dom.js";
import { ago, count, headline, isLive, number } from "./format.js";

export function runsPage(_, refreshNow) {
  const chosen = new Set();
  let filter = "";
  const list = h("section.card.flush");
  const compare = h("button.primary", { disabled: true, onclick: () => (location.hash = link([["page", "compare"], ...[...chosen].map((id) => ["run", id])])) }, "Compare");
  const node = h("div", h("div.toolbar", h("h1", "Runs"), search("Filter runs", (text) => ((filter = text), refreshNow())), compare), list);

  function tick(run) {
    const onchange = (event) => {
      if (event.target.checked) chosen.add(run.id);
      else chosen.delete(run.id);
      compare.disabled = chosen.size < 2;
    };
    return h("input", { type: "checkbox", checked: chosen.has(run.id), "aria-label": `Compare ${run.id}`, onchange });
  }

  function row(run) {
    const [key] = headline(Object.keys(run.last ?? {}).filter((name) => name !== "step"));
    if (!run.out) return [null, [run.id, h("div.muted", run.name || "a driver's actors")], pill(run.state), null, null, null, run.reason];
    return [
      tick(run),
      [h("a.strong", { href: link({ run: run.id }), title: run.out }, run.id), h("div.muted", run.name)],
      pill(run.state),
      h("div.progress", `${count(run.step)} / ${count(run.steps)}`, bar(run.step / run.steps)),
      key && [h("span.strong", number(run.last[key])), h("div.muted", key)],
      run.step > 0 && run.updated && ago(run.updated),
      run.reason ? h("div.clamp", { title: run.reason }, run.reason) : h("div.clamp.muted", run.out),
    ];
  }

  async function refresh() {
    const all = (await get("runs")).reverse().sort((a, b) => isLive(b) - isLive(a) || (isLive(a) ? 0 : new Date(b.updated ?? 0) - new Date(a.updated ?? 0)));
    const runs = all.filter((run) => `${run.id} ${run.name} ${run.state} ${run.out}`.toLowerCase().includes(filter));
    show(list, [runs, all.length], () => {
      if (runs.length === 0) return empty(all.length ? "No run matches." : "There are no runs yet. `callboard-head submit FILE --out DIR` starts one.");
      return table(["", "Run", "State", "Step", "Latest", "Last step", "Cause, or folder"], runs.map(row));
    });
  }
  return { node, refresh };
}
