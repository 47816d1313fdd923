// The last steps of trace.json, with a track for each rank.
import { address, orAbsent, request } from "./api.js";
import { choice } from "./controls.js";
import { empty, h, paint, show, swatch, tooltip } from "./dom.js";
import { ago, count, duration, naturally, plural } from "./format.js";
import { overheads, stageColor } from "./stages.js";

// A phone has no room for the names of tracks.
const namesTracks = innerWidth > 560, labelWidth = namesTracks ? 168 : 96;
const axisHeight = 24, modelGap = 10, rightMargin = 12, minModelHeight = 18;

// parse returns the spans in order of time, and the models with their tracks.
function parse({ traceEvents = [] }, plan) {
  const named = (kind, key) => new Map(traceEvents.filter((event) => event.ph === "M" && event.name === kind).map((event) => [key(event), event.args.name]));
  const trackKey = ({ pid, tid }) => `${pid} ${tid}`;
  const modelNames = named("process_name", (event) => event.pid), trackNames = named("thread_name", trackKey);
  const spans = traceEvents.filter((event) => event.ph === "X").sort((a, b) => a.ts - b.ts || b.dur - a.dur);
  const models = [...Map.groupBy(spans, (span) => span.pid)].map(([pid, own]) => ({
    name: String(modelNames.get(pid) ?? pid),
    tracks: [...Map.groupBy(own, trackKey)].map(([key, spans]) => ({ name: String(trackNames.get(key) ?? spans[0].tid), spans })).sort((a, b) => naturally(a.name, b.name)),
  }));
  // In the order of the flow, a step reads from top left to bottom right.
  const flow = plan?.stages.map((stage) => stage.model) ?? [], place = ({ name }) => (flow.includes(name) ? flow.indexOf(name) : flow.length);
  models.sort((a, b) => place(a) - place(b));
  // The plan's own models work ahead, so they do not say when a step begins.
  const work = spans.filter((span) => span.cat === "compute" && span.args?.step != null && !modelNames.get(span.pid)?.startsWith("_"));
  return { spans, models, steps: [...Map.groupBy(work, (span) => span.args.step)].map(([step, own]) => ({ step, begins: own[0].ts })) };
}

function shortName({ name }, { tracks }) {
  if (name.includes("(call")) return name.replace(/.*\((.*)\)/, "$1");
  return tracks.some((track) => / rank [1-9]/.test(track.name)) ? name.replace(/replica (\d+) rank /, "rank $1.") : name.replace(" rank 0", "");
}

const kindOf = (span) => (overheads.has(span.cat) ? span.cat : span.name);

export function timelineTab(view) {
  const source = { run: view.get("run") };
  let trace, version, plan, dragFrom = null, layout, drawnFor;
  const canvas = h("canvas", { role: "img", "aria-label": "What each rank did in the last steps" }), selection = h("div.selection", { hidden: true });
  const legend = h("div.legends"), frame = h("div.timeline", canvas, selection), body = h("section.card");
  const pause = h("button", { onclick: () => view.go({ paused: !view.has("paused"), span: null }) }, "Pause"), written = h("span.muted");
  const node = h("div",
    h("div.toolbar",
      choice(view, "steps", [["1", "Last step"], [null, "Last 3"], ["10", "Last 10"], ["all", "All"]], { span: null }),
      pause, h("span.muted.hint", "Drag to zoom, double-click to zoom out."), h("span.spacer"), written,
      h("a", { href: address("trace.json", source), download: "trace.json" }, "Download for Perfetto")),
    body);

  function layOut() {
    const end = trace.spans.reduce((latest, span) => Math.max(latest, span.ts + span.dur), 0);
    // A link may be to a time that the trace has moved on from.
    const span = view.range("span"), shownSteps = view.get("steps") === "all" ? Infinity : view.count("steps") ?? 3;
    const [from, to] = span?.[1] > trace.spans[0].ts && span[0] < end ? span : [trace.steps.at(-shownSteps)?.begins ?? trace.spans[0].ts, end];
    const room = innerHeight - 290 - trace.models.length * modelGap, total = trace.models.reduce((sum, model) => sum + model.tracks.length, 0);
    const trackHeight = Math.min(Math.max(Math.floor(room / total), 2), 30), width = frame.clientWidth;
    let y = axisHeight;
    const models = trace.models.map((model) => {
      const height = Math.max(trackHeight, Math.floor(minModelHeight / model.tracks.length)), top = y;
      y += height * model.tracks.length + modelGap;
      return { ...model, top, height };
    });
    const scale = (width - labelWidth - rightMargin) / Math.max(to - from, 1);
    return { from, to, models, width, height: y + 14, x: (time) => labelWidth + (time - from) * scale, time: (x) => from + (x - labelWidth) / scale };
  }

  function drawAxes(pen, { from, to, x, width, height }) {
    const rough = ((to - from) * (namesTracks ? 110 : 60)) / (width - labelWidth), power = 10 ** Math.floor(Math.log10(rough));
    const tick = power * [1, 2, 5, 10].find((digit) => digit * power >= rough), [muted, grid, border] = ["muted", "grid", "idle"].map((name) => paint(`var(--${name})`));
    for (let time = 0; time <= to - from; time += tick) {
      pen.fillStyle = grid;
      pen.fillRect(Math.round(x(from + time)), axisHeight, 1, height - axisHeight - 16);
      pen.fillStyle = muted;
      if (x(from + time) < width - 50) pen.fillText(time ? duration(time / 1e6) : "0", x(from + time), height - 7);
    }
    let free = 0;
    for (const { step, begins } of trace.steps.filter(({ begins }) => begins >= from && begins <= to)) {
      if (x(begins) < free) continue;
      pen.fillStyle = border;
      pen.fillRect(Math.round(x(begins)), 2, 1, height - 20);
      pen.fillStyle = muted;
      pen.fillText(`step ${count(step)}`, x(begins) + 5, 10);
      free = x(begins) + 80;
    }
  }

  function draw() {
    if (!trace?.spans.length || !frame.isConnected) return;
    layout = layOut();
    const { from, to, x, width, height } = layout, colors = new Map();
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    const pen = canvas.getContext("2d"), font = getComputedStyle(document.body).fontFamily, [text, muted, ink] = ["text", "muted", "card"].map((name) => paint(`var(--${name})`));
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { textBaseline: "middle", font: `11px ${font}` });
    drawAxes(pen, layout);
    for (const model of layout.models) {
      const roomy = model.height >= 14, gap = roomy ? 3 : model.height > 3 ? 1 : 0;
      Object.assign(pen, { fillStyle: text, font: `600 12px ${font}`, textAlign: "left" });
      pen.fillText(model.name, 0, model.top + Math.max(model.height, 14) / 2, 92);
      pen.font = `11px ${font}`;
      model.tracks.forEach((track, index) => {
        const y = model.top + index * model.height;
        Object.assign(pen, { fillStyle: muted, textAlign: "right" });
        if (namesTracks && roomy) pen.fillText(model.tracks.length > 1 ? shortName(track, model) : "", labelWidth - 8, y + model.height / 2, 66);
        else if (namesTracks && index === 0) pen.fillText(plural(model.tracks.length, "track"), labelWidth - 8, y + 7);
        pen.textAlign = "left";
        for (const span of track.spans.filter(({ ts, dur }) => ts <= to && ts + dur >= from)) {
          const kind = kindOf(span), left = x(Math.max(span.ts, from)), length = Math.max(x(Math.min(span.ts + span.dur, to)) - left - 0.5, 1);
          if (!colors.has(kind)) colors.set(kind, paint(stageColor(plan, kind)));
          pen.fillStyle = colors.get(kind);
          // Waiting is a thin line, so that work stands out.
          const thickness = kind === "wait" ? Math.min(model.height / 3, 3) : model.height - gap;
          pen.fillRect(left, y + (model.height - thickness) / 2, length, thickness);
          pen.fillStyle = ink;
          if (roomy && kind !== "wait" && pen.measureText(kind).width + 10 < length) pen.fillText(kind, left + 5, y + model.height / 2);
        }
      });
    }
    show(legend, [...colors.keys()].sort((a, b) => overheads.has(a) - overheads.has(b)), (kinds) => kinds.map((kind) => h("span.legend", swatch(stageColor(plan, kind)), kind)));
  }

  function describe({ offsetX, offsetY }) {
    const model = layout.models.findLast(({ top }) => top <= offsetY), track = model?.tracks[Math.floor((offsetY - model.top) / model.height)];
    const span = offsetX >= labelWidth && track?.spans.findLast(({ ts, dur }) => layout.x(ts) - 1 <= offsetX && offsetX <= layout.x(ts + dur) + 1);
    if (!span) return null;
    const facts = [span.cat !== span.name && span.cat, span.args?.step != null && `step ${count(span.args.step)}`, span.args?.rows > 0 && plural(span.args.rows, "row")];
    return [h("div", h("strong", span.name), ` ${duration(span.dur / 1e6)}`), h("div.muted", facts.filter(Boolean).join(" · ")), h("div.muted", `${model.name}: ${track.name}`)];
  }

  const clamped = (event) => Math.min(Math.max(event.offsetX, labelWidth), layout.width - rightMargin);
  canvas.addEventListener("pointerdown", (event) => ((dragFrom = clamped(event)), canvas.setPointerCapture(event.pointerId)));
  canvas.addEventListener("pointermove", (event) => {
    selection.hidden = dragFrom === null;
    Object.assign(selection.style, { left: `${Math.min(dragFrom, clamped(event))}px`, width: `${Math.abs(clamped(event) - dragFrom)}px` });
    tooltip(dragFrom === null && describe(event), event.clientX, event.clientY);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (dragFrom !== null && Math.abs(clamped(event) - dragFrom) > 4) {
      const [from, to] = [dragFrom, clamped(event)].sort((a, b) => a - b).map(layout.time);
      view.go({ paused: true, span: `${Math.floor(from)}-${Math.ceil(to)}` });
    }
    [dragFrom, selection.hidden] = [null, true];
  });
  canvas.addEventListener("pointerleave", () => tooltip(null));
  canvas.addEventListener("dblclick", () => view.go({ paused: null, span: null }));
  addEventListener("resize", draw);

  async function refresh(run) {
    plan = run.plan;
    pause.setAttribute("aria-pressed", view.has("paused"));
    if (drawnFor !== view.link()) draw();
    drawnFor = view.link();
    // What the pointer is over holds still.
    if (trace && (view.has("paused") || canvas.matches(":hover"))) return;
    const response = await request("trace.json", source).catch(orAbsent);
    const changed = response && response.headers.get("ETag") !== version;
    if (changed) [trace, version] = [parse(await response.json(), plan), response.headers.get("ETag")];
    else await response?.body.cancel();
    const appeared = !frame.isConnected;
    show(body, Boolean(trace?.spans.length), (any) => (any ? [legend, frame] : empty("The run has written no trace so far.")));
    if (changed) written.replaceChildren("Written ", ago(new Date(response.headers.get("Last-Modified")).toISOString()));
    if (changed || appeared) draw();
  }
  return { node, refresh, close: () => removeEventListener("resize", draw) };
}
