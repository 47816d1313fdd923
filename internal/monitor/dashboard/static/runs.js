// The list of runs.
import { getRuns, isLive } from "./api.js";
import { filterBox } from "./controls.js";
import { bar, empty, h, pill, show, table } from "./dom.js";
import { ago, count, number } from "./format.js";
import { headline } from "./keys.js";
import { link } from "./view.js";

export function runsPage(view) {
  const list = h("section.card.flush.runs");
  const compare = h("button.primary", { disabled: true, onclick: () => (location.hash = link({ page: "compare", run: view.all("ticked") })) }, "Compare");
  const node = h("div", h("div.toolbar", h("h1", "Runs"), filterBox(view, "filter", "Filter runs"), compare), list);

  function choose(ticked) {
    compare.disabled = ticked.length < 2;
    if (ticked.length !== view.all("ticked").length) view.amend({ ticked });
  }

  function tick({ id }) {
    const onchange = (event) => choose([...view.all("ticked").filter((other) => other !== id), ...(event.target.checked ? [id] : [])]);
    return h("input", { type: "checkbox", checked: view.all("ticked").includes(id), "aria-label": `Compare ${id}`, onchange });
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
    const all = (await getRuns()).reverse().sort((a, b) => isLive(b) - isLive(a) || (isLive(a) ? 0 : new Date(b.updated ?? 0) - new Date(a.updated ?? 0)));
    const runs = all.filter((run) => view.matches("filter", `${run.id} ${run.name} ${run.state} ${run.out}`));
    choose(view.all("ticked").filter((id) => all.some((run) => run.id === id)));
    show(list, [runs, all.length], () => {
      if (runs.length === 0) return empty(all.length ? "No run matches." : "There are no runs yet. `callboard-head submit FILE --out DIR` starts one.");
      return table(["", "Run", "State", "Step", "Latest", "Last step", "Cause, or folder"], runs.map(row));
    });
  }
  return { node, refresh };
}
