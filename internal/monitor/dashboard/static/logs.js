// What each actor has printed: a part of its log, or the lines of all of it that match a filter.
import { get } from "./api.js";
import { filterBox } from "./controls.js";
import { empty, h, marked, show } from "./dom.js";
import { ago, bytes, count, naturally, plural } from "./format.js";

// With none of these, the end of the log is followed. Each of the first three is an offset, which is shown at the top, middle or bottom.
const nowhere = { from: null, line: null, to: null, time: null, near: null, skip: null };
const matchesInPage = 1000;

const tone = (line) => (/\b(error|fatal|panic|traceback)\b|\w+(Error|Exception)\b/i.test(line) ? "bad-text" : /\bwarn(ing)?\b/i.test(line) ? "warn-text" : "");

const restart = (time) => h("div.restart", "A new process starts here, ", ago(time));

async function part(view, source) {
  const at = view.count("from") ?? view.count("line") ?? view.count("to"), time = view.get("time");
  const { lines, size, earlier, later, at: found } = await get("log", { ...source, at, time, near: view.get("near") }), pointed = view.has("line") || time ? found : null;
  return {
    earlier: earlier !== null && { to: earlier }, later: later !== null && { from: later }, here: { to: size },
    where: (earlier ?? later) === null || lines.length === 0 ? "" : `${bytes(lines[0].at)} to ${bytes(lines.at(-1).at)} of ${bytes(size)}`,
    nodes: lines.length === 0 ? empty("This actor has printed nothing.") : lines.map((line) => {
      const node = line.restart ? restart(line.restart) : h(`div.${tone(line.text)}`, line.text || " ");
      node.classList.toggle("pointed", line.at === pointed);
      return node;
    }),
  };
}

async function matches(view, source) {
  const filter = view.get("filter"), skip = view.count("skip") ?? 0, { lines, count: total } = await get("log/matches", { ...source, q: filter, skip });
  const end = total - skip, inContext = (line) => view.link({ ...nowhere, filter: null, line: line.at });
  return {
    earlier: end > lines.length && { skip: skip + lines.length }, later: skip > 0 && { skip: Math.max(skip - matchesInPage, 0) }, here: { skip },
    where: `${lines.length < total ? `${count(end - lines.length + 1)} to ${count(end)} of ` : ""}${plural(total, "line")} in the whole log`,
    nodes: lines.length === 0 ? empty("No line of this log matches.") : lines.map((line) => h(`a.${tone(line.text)}`, { href: inContext(line), title: "Show it in its place" }, marked(line.text, filter))),
  };
}

export function logsTab(view) {
  let shown, shownFor, shownAt;
  const list = h("div.actors"), lines = h("pre.log"), where = h("span.muted");
  const following = () => Object.keys(nowhere).every((name) => !view.has(name));
  const button = (words, to) => h("button", { disabled: true, onclick: () => view.go({ ...nowhere, ...to() }) }, words);
  const earlier = button("← Earlier", () => shown.earlier), later = button("Later →", () => shown.later), follow = button("Follow", () => following() && shown.here);
  const node = h("div.logs",
    h("section.card.flush", filterBox(view, "actors", "Filter actors"), list),
    h("section.card.flush", h("div.toolbar", filterBox(view, "filter", "Filter this log", nowhere), where, h("span.spacer"), h("span.buttons", earlier, later, follow)), lines));

  function entry({ name, size }, here) {
    // The page stays, so that the list keeps its place.
    const to = { ...nowhere, log: name }, onclick = (event) => event.ctrlKey || event.metaKey || (event.preventDefault(), view.go(to));
    return h(`a.${name === here ? "here" : ""}.${size ? "" : "muted"}`, { href: view.link(to), onclick }, h("span.name", name), h("span.muted", size ? bytes(size) : "empty"));
  }

  function scroll() {
    const pointed = lines.querySelector(".pointed");
    // What comes before a failure says how it came about.
    if (pointed) lines.scrollTop = pointed.offsetTop - lines.offsetTop - lines.clientHeight * (view.has("time") ? 0.75 : 0.5);
    else lines.scrollTop = view.has("from") ? 0 : lines.scrollHeight;
  }

  async function refresh(run) {
    const logs = (await get("logs", { run: run.id })).sort((a, b) => !a.size - !b.size || a.name.startsWith("_") - b.name.startsWith("_") || naturally(a.name, b.name));
    // The first in the list changes as actors print.
    if (!view.has("log") && logs[0]?.size) view.amend({ log: logs[0].name });
    const name = view.get("log") ?? logs[0]?.name, log = logs.find((own) => own.name === name);
    show(list, [name, logs.filter((own) => view.matches("actors", own.name)).map(({ name, size }) => ({ name, size }))], ([, kept]) => kept.map((own) => entry(own, name)));
    if (!log) return void show(lines, name ?? null, () => empty(name ? `The run's folder has no log of ${name}.` : "No actor has started yet."));

    const place = view.link({ actors: null }), state = JSON.stringify([place, log]), moved = place !== shownAt;
    // Somebody who has scrolled up is reading, and the lines must not move.
    if (state === shownFor || (!moved && following() && lines.scrollHeight - lines.scrollTop - lines.clientHeight > 40)) return;
    const read = await (view.has("filter") ? matches : part)(view, { run: run.id, name });
    if (place !== view.link({ actors: null }) || !show(lines, state, () => h("div", read.nodes))) return;
    shown = read;
    [earlier.disabled, later.disabled, follow.disabled, where.textContent] = [!shown.earlier, !shown.later, false, [name, shown.where].filter(Boolean).join(": ")];
    follow.setAttribute("aria-pressed", following());
    [shownFor, shownAt] = [state, place];
    if (moved || following()) scroll();
  }
  return { node, refresh };
}
