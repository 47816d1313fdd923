// The rows that a run has saved, one step at a time.
import { get } from "./api.js";
import { bar, choice, empty, h, show } from "./dom.js";
import { count, number, plural } from "./format.js";

const maxRows = 200;

const isScore = (value) => typeof value === "number" || typeof value === "boolean" || ["NaN", "+Inf", "-Inf"].includes(value);
const isChat = (value) => Array.isArray(value) && value.length > 0 && value.every((message) => typeof message?.role === "string");
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 1) ?? "");

function text(value) {
  if (!isChat(value)) return h("div.text", value === "" ? h("em.muted", "empty") : asText(value));
  return h("div.text", value.map(({ role, content, ...rest }) => h("div.turn", h("div.role", role), asText(content ?? ""), Object.keys(rest).length > 0 && `\n${asText(rest)}`)));
}

function rowsTable(rows) {
  const all = [...new Set(rows.flatMap(Object.keys))].filter((name) => name !== "step" && name !== "evaluation");
  const place = (name) => (/prompt|messages/.test(name) ? 0 : /response|completion/.test(name) ? 1 : /reward/.test(name) ? 2 : 3);
  const scores = all.filter((name) => rows.every((row) => row[name] == null || isScore(row[name]))).sort((a, b) => place(a) - place(b));
  const texts = all.filter((name) => !scores.includes(name)).sort((a, b) => place(a) - place(b));
  const rewards = rows.map((row) => row.reward).filter(Number.isFinite), [low, high] = [Math.min(0, ...rewards), Math.max(1, ...rewards)];
  const score = (name, value) => h("td.number", typeof value === "number" ? number(value) : asText(value), name === "reward" && bar((value - low) / (high - low)));
  // Samples of one prompt share its cell.
  const sameAsAbove = (at) => at > 0 && at < rows.length && asText(rows[at][texts[0]]) === asText(rows[at - 1][texts[0]]);
  const span = (at) => (sameAsAbove(at + 1) ? 1 + span(at + 1) : 1);
  const long = (name) => rows.some((row) => asText(row[name]).length > 60);
  return h("div.scroll", h("table.samples",
    h("thead", h("tr", texts.map((name) => h(long(name) ? "th.long" : "th", name)), scores.map((name) => h("th.number", name)))),
    h("tbody", rows.map((row, at) => h("tr",
      texts.map((name, column) => (column > 0 ? h("td", text(row[name])) : !sameAsAbove(at) && h("td", { rowspan: span(at) }, text(row[name])))),
      scores.map((name) => score(name, row[name])))))));
}

export function samplesTab(_, refreshNow) {
  // At null, the newest step is followed.
  let at = null, evaluation = null, page;
  const go = (to) => ((at = to), refreshNow());
  const slider = h("input.grow", { type: "range", min: 0, "aria-label": "Step", oninput: () => go(Number(slider.value)) });
  const older = h("button", { onclick: () => go(page.at - 1) }, "← Older"), newer = h("button", { onclick: () => go(page.at + 1) }, "Newer →");
  const newest = h("button", { onclick: () => go(at === null ? page.at : null) }, "Follow"), label = h("strong.step");
  const kind = choice([[null, "Training"], [1, "Evaluation"]], null, (value) => ((evaluation = value), go(null)));
  const toolbar = h("div.toolbar.sticky", { hidden: true }, kind, label, older, slider, newer, newest), body = h("section.card.flush");

  async function refresh(run) {
    const asked = at;
    page = await get("samples", { run: run.id, at, evaluation });
    toolbar.hidden = page.count === 0 && !page.has_evaluation;
    kind.hidden = !page.has_evaluation;
    if (asked === at) Object.assign(slider, { max: Math.max(page.count - 1, 0), value: page.at });
    older.disabled = page.at === 0;
    newer.disabled = page.at >= page.count - 1;
    newest.setAttribute("aria-pressed", at === null);
    label.textContent = page.count ? `Step ${count(page.step)}` : "";
    show(body, page.rows, (rows) => [
      rows.length ? rowsTable(rows.slice(0, maxRows)) : empty("The run has saved no samples so far."),
      (page.cut || rows.length > maxRows) && empty(`These are the step's first ${plural(Math.min(rows.length, maxRows), "row")}; samples.jsonl has the rest.`),
    ]);
  }
  return { node: h("div", toolbar, body), refresh };
}
