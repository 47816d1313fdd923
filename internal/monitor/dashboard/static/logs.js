// What each actor has printed.
import { get } from "./api.js";
import { empty, h, link, search, show } from "./dom.js";
import { bytes, naturally } from "./format.js";

// asOnTerminal drops color codes, and what a progress bar has written over.
const asOnTerminal = (text) => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/\r?\n$/, "").split(/\r?\n/).map((line) => line.replace(/\r+$/, "").split("\r").at(-1));

const tone = (line) => (/\b(error|fatal|panic|traceback)\b|\w+(Error|Exception)\b/i.test(line) ? "bad-text" : /\bwarn(ing)?\b/i.test(line) ? "warn-text" : "");

export function logsTab(parameters, refreshNow) {
  // With before at null, the end of the log is followed.
  let name = parameters.get("log"), before = null, actorFilter = "", lineFilter = "", part;
  const go = (to) => ((before = to), refreshNow());
  const list = h("div.actors"), lines = h("pre.log"), where = h("span.muted");
  const earlier = h("button", { onclick: () => go(part.from) }, "← Earlier"), end = h("button", { onclick: () => go(before === null ? part.to : null) }, "Follow");
  const node = h("div.logs",
    h("section.card.flush", search("Filter actors", (text) => ((actorFilter = text), refreshNow())), list),
    h("section.card.flush", h("div.toolbar", search("Filter these lines", (text) => ((lineFilter = text), refreshNow())), where, h("span.spacer"), earlier, end), lines));

  function entry(run, log) {
    const href = link({ run: run.id, page: "logs", log: log.name });
    // The page stays, so that the list keeps its place and its filter.
    const onclick = (event) => (event.preventDefault(), history.replaceState(null, "", href), (name = log.name), go(null));
    return h(`a.${log.name === name ? "here" : ""}.${log.size ? "" : "muted"}`, { href, onclick }, h("span.name", log.name), h("span.muted", log.size ? bytes(log.size) : "empty"));
  }

  let drawnAt;
  async function refresh(run) {
    const logs = (await get("logs", { run: run.id })).sort((a, b) => !a.size - !b.size || a.name.startsWith("_") - b.name.startsWith("_") || naturally(a.name, b.name));
    name ??= logs[0]?.name;
    show(list, [name, logs.filter((log) => log.name.toLowerCase().includes(actorFilter)).map(({ name, size }) => ({ name, size }))], ([, kept]) => kept.map((log) => entry(run, log)));
    earlier.disabled = end.disabled = !name;
    if (!name) return void show(lines, null, () => empty("No actor has started yet."));

    const position = `${name} ${before}`;
    // Somebody who has scrolled up is reading, and the lines must not move.
    if (position === drawnAt && lines.scrollHeight - lines.scrollTop - lines.clientHeight > 40 && part.filter === lineFilter) return;
    part = { ...(await get("log", { run: run.id, name, before })), filter: lineFilter };
    earlier.disabled = part.from === 0;
    end.setAttribute("aria-pressed", before === null);
    where.textContent = part.to - part.from < part.size ? `${name}: ${bytes(part.from)} to ${bytes(part.to)} of ${bytes(part.size)}` : name;
    const drawn = show(lines, [position, part.text, part.filter], () => {
      const kept = part.text ? asOnTerminal(part.text).filter((line) => line.toLowerCase().includes(part.filter)) : [];
      return kept.length ? h("div", kept.map((line) => h(`div.${tone(line)}`, line || " "))) : empty(part.text ? "No line in this part matches." : "This actor has printed nothing.");
    });
    if (drawn) lines.scrollTop = lines.scrollHeight;
    drawnAt = position;
  }
  return { node, refresh };
}
