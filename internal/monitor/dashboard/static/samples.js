// The rows that a run has saved: those of one step, those of all that have a text, or those of one held-out prompt.
import { get } from "./api.js";
import { choice, filterBox, offer } from "./controls.js";
import { empty, h, show } from "./dom.js";
import { count, plural } from "./format.js";
import { byScore, groupCard, groupsOf, scoresOf } from "./groups.js";
import { Search } from "./hits.js";
import { visitList } from "./visits.js";

const afresh = { row: null, mark: null, follow: null };

function subset({ step, rows, unread, problem }, groups, view) {
  const { of_rows: allRows, of_groups: allGroups } = rows[0]._sample ?? {}, asked = view.count("step"), evaluation = view.has("evaluation");
  const whole = evaluation ? (step === 0 ? "the evaluation before training" : `the evaluation after step ${count(step)}`) : `step ${count(step)}`;
  const reasons = [...new Set(rows.flatMap((row) => row._sample?.why ?? []))].sort().map((why) => (why === "random" ? "some at random" : `the ${why}`));
  const picked = `${allGroups < allRows ? `, in ${count(groups.length)} of ${plural(allGroups, "group")}` : ""}${reasons.length ? ": " : ""}${new Intl.ListFormat("en").format(reasons)}`;
  return h("p.subset",
    asked !== null && asked !== step && h("strong", `Step ${count(asked)} has none, and this is the nearest that has. `),
    !allRows ? `These are only ${count(rows.length)} of the rows of ${whole}.`
      : rows.length >= allRows ? `These are all ${plural(allRows, "row")} at the end of ${whole}.`
        : `These are ${count(rows.length)} of the ${count(allRows)} rows at the end of ${whole}${picked}.`,
    (unread > 0 || problem) && h("span.warn-text", ` ${problem ?? `${plural(unread, "more row")} could not be read`}.`));
}

function stepList(view, page) {
  if (page.rows.length === 0) return h("section.card", empty(page.problem ?? "The run has saved no samples. `report.sample_every_steps` says how often it does."));
  const sortedBy = view.get("sort"), order = byScore(sortedBy ?? "reward", view.has("rising")), groups = groupsOf(page.rows).map((rows) => rows.sort(order));
  if (sortedBy) groups.sort((a, b) => order(a[0], b[0]));
  const follow = ([{ evaluation, _sample: note }]) => evaluation && note?.group && view.link({ ...afresh, follow: note.group, step: null });
  const shown = { sortedBy, phrase: view.get("mark"), pointed: page.rows[view.count("row")] };
  return [subset(page, groups, view), h("div.groups", groups.map((rows) => groupCard(rows, { ...shown, follow: follow(rows) })))];
}

// stepper moves among the steps that have samples. Without a step in the address, the newest is followed.
function stepper(view) {
  let page;
  const button = (words, step) => h("button", { onclick: () => view.go({ ...afresh, mark: view.get("mark"), step: step() }) }, words);
  const older = button("← Older", () => page.older), newer = button("Newer →", () => page.newer), follow = button("Follow", () => (view.has("step") ? null : page.step));
  const slider = h("input.grow", { type: "range", "aria-label": "Step", oninput: () => view.amend({ ...afresh, step: slider.value }) });
  const label = h("strong.step"), node = h("div.toolbar.sticky", { hidden: true }, label, slider, h("span.buttons", older, newer, follow));
  function set(shown) {
    page = shown;
    [label.textContent, older.disabled, newer.disabled] = [`Step ${count(page.step)}`, page.older === null, page.newer === null];
    follow.setAttribute("aria-pressed", !view.has("step"));
    Object.assign(slider, { min: page.first, max: page.last }, !slider.matches(":active") && { value: page.step });
  }
  // Keys go from one saved step to the next, which may be many apart.
  slider.addEventListener("keydown", (event) => {
    const to = { ArrowLeft: older, ArrowDown: older, ArrowRight: newer, ArrowUp: newer }[event.key];
    if (to) (event.preventDefault(), to.click());
  });
  return { node, set };
}

export function samplesTab(view) {
  let shownFor, shownAt;
  const search = new Search(), steps = stepper(view), body = h("div");
  const kind = choice(view, "evaluation", [[null, "Training"], ["1", "Evaluation"]], afresh);
  const scope = choice(view, "steps", [[null, "One step"], ["all", "All steps"]], afresh);
  const sort = h("select", { "aria-label": "Sort by", onchange: () => view.go({ sort: sort.value }) });
  const direction = h("button", { onclick: () => view.go({ rising: !view.has("rising") }) }), sorting = h("span.buttons", sort, direction);
  const back = h("button", { onclick: () => view.go(afresh) }, "← All prompts");
  const toolbar = h("div.toolbar", { hidden: true }, back, kind, filterBox(view, "q", "Search all steps", afresh), scope, h("span.spacer"), sorting);

  // Each of these returns the scores that it can be sorted by, and a function that draws it.
  async function oneStep(source) {
    const page = await get("samples", { ...source, step: view.count("step") });
    if (!source.evaluation && page.has_evaluation && !page.has_training && body.isConnected) location.replace(view.link({ evaluation: true }));
    kind.hidden = (!page.has_evaluation && !source.evaluation) || !page.has_training;
    return { page: page.rows.length > 0 && page, scores: scoresOf(page.rows), data: [page.step, page.rows], draw: () => stepList(view, page) };
  }

  async function allSteps(source) {
    await search.advance({ ...source, q: view.get("q"), sort: view.get("sort"), rising: view.has("rising") });
    return { unfinished: search.left > 0, scores: search.scores(), data: search.covered, draw: () => search.render(view) };
  }

  async function onePrompt(source) {
    const data = await get("samples/follow", { ...source, evaluation: true, group: view.get("follow") });
    return { scores: [], data, draw: () => visitList(view, data) };
  }

  async function refresh(run) {
    const place = view.link(), state = `${place} ${run.samples}`, moved = place !== shownAt, sortedBy = view.get("sort");
    const mode = view.has("follow") ? onePrompt : view.has("q") || view.has("steps") ? allSteps : oneStep;
    // Somebody who has scrolled down is reading, and the step must not move on.
    if (state === shownFor || (!moved && mode === oneStep && !view.has("step") && scrollY > 200)) return;
    const { page, unfinished, scores, data, draw } = await mode({ run: run.id, evaluation: view.has("evaluation") });
    if (place !== view.link() || !show(body, [place, data], draw)) return; // and tries again, once the user has let go
    if (page) steps.set(page);
    [toolbar.hidden, steps.node.hidden, back.hidden, sorting.hidden, scope.hidden] = [!run.samples, !page, mode !== onePrompt, mode === onePrompt, mode === onePrompt || view.has("q")];
    const byStep = mode === allSteps && !sortedBy, names = [...new Set([...scores, sortedBy])].filter(Boolean);
    offer(sort, [["", mode === allSteps ? "Sort by step" : "Groups as picked"], ...names.map((name) => [name, `Sort by ${name}`])], sortedBy ?? "");
    direction.textContent = view.has("rising") ? (byStep ? "Oldest first" : "Lowest first") : byStep ? "Newest first" : "Highest first";
    if (unfinished) view.refresh();
    if (moved) body.querySelector(".pointed")?.scrollIntoView({ block: "center" });
    [shownFor, shownAt] = [unfinished ? null : state, place];
  }
  return { node: h("div", toolbar, steps.node, body), refresh };
}
