// The flow as a graph from left to right, with each stage's time.
import { bar, h, svg } from "./dom.js";
import { duration, percent, plural } from "./format.js";
import { bottleneck, stageColor } from "./stages.js";

const boxHeight = 66, rowGap = 12, columnGap = 26, minBoxWidth = 142, maxBoxWidth = 210, loopRoom = 24;

// arrange gives each stage a column and a row, and each edge its way. Stages come after all that they wait for.
function arrange(stages) {
  const ancestors = [], columns = [], places = [], edges = [];
  const place = (column) => ({ column, row: (columns[column] = (columns[column] ?? 0) + 1) - 1 });
  for (const stage of stages) {
    const after = stage.after ?? [];
    ancestors.push(new Set(after.flatMap((before) => [before, ...(ancestors[before] ?? [])])));
    // An edge that other edges imply would only be clutter.
    const direct = after.filter((before) => places[before] && !after.some((other) => ancestors[other]?.has(before)));
    const here = place(Math.max(0, ...direct.map((before) => places[before].column + 1)));
    for (const from of direct.map((before) => places[before])) {
      const passed = Array.from({ length: here.column - from.column - 1 }, (_, i) => place(from.column + 1 + i));
      edges.push([from, ...passed, here]);
    }
    places.push(here);
  }
  // Within a column, each goes near those that it follows, which keeps most edges from crossing.
  const hops = edges.flatMap((way) => way.slice(1).map((to, i) => ({ from: way[i], to })));
  const pull = (to) => hops.filter((hop) => hop.to === to).reduce((sum, { from }, _, all) => sum + from.row / all.length, 0);
  for (let column = 1; column < columns.length; column++) {
    const members = [...new Set(hops.map(({ to }) => to))].filter((to) => to.column === column);
    members.sort((a, b) => pull(a) - pull(b)).forEach((member, row) => (member.row = row));
  }
  return { columns, places, edges };
}

function box(stage, { plan, timing }, style) {
  const model = plan.models.find(({ name }) => name === stage.model), times = timing?.stages[stage.name];
  const share = times && times.charged / timing.seconds, color = stageColor(plan, stage.name);
  const size = model && !stage.model.startsWith("_") && `×${model.replicas * model.ranks}`;
  const title = [stage.name, size && `${plural(model.replicas, "replica")} of ${plural(model.ranks, "rank")}`, model?.weights_from && `weights from ${model.weights_from}`];
  return h(`div.stage.${bottleneck(timing)?.[0] === stage.name ? "slowest" : ""}`, { style: { ...style, "--stage": color }, title: title.filter(Boolean).join("\n") },
    h("div.name", stage.name),
    h("div.line", h("span", times ? [h("strong", duration(times.seconds / times.steps)), ` · ${percent(share)}`] : "–"), h("span.muted", size)),
    bar(share, color));
}

export function flowGraph(data) {
  // The plan ends with stages of its own, such as saving samples, which are no part of the user's flow.
  const stages = data.plan.stages.slice(0, data.plan.stages.findLastIndex((stage) => !stage.model.startsWith("_")) + 1);
  const { loops } = data.plan, { columns, places, edges } = arrange(stages);
  const boxWidth = Math.floor(Math.min(Math.max((data.width + columnGap - 2) / columns.length - columnGap, minBoxWidth), maxBoxWidth));
  const rows = Math.max(...columns), width = columns.length * (boxWidth + columnGap) - columnGap, bottom = rows * (boxHeight + rowGap) - rowGap;
  const left = ({ column }) => column * (boxWidth + columnGap);
  const top = ({ column, row }) => (row + (rows - columns[column]) / 2) * (boxHeight + rowGap);
  const middle = (place) => top(place) + boxHeight / 2;

  const arrows = edges.map((way) => svg("path", {
    "marker-end": "url(#arrow)",
    d: `M${left(way[0]) + boxWidth},${middle(way[0])}` + way.slice(1).map((to, i) => {
      const bend = left(to) - columnGap / 2, last = i === way.length - 2;
      return `C${bend},${middle(way[i])} ${bend - 4},${middle(to)} ${left(to) - 5},${middle(to)}` + (last ? "h4" : `h${boxWidth + 5}`);
    }).join(""),
  }));
  const returns = (loops ?? []).map((loop) => {
    const [first, last] = [places[loop.first], places[loop.last]], from = left(last) + boxWidth * 0.75, to = left(first) + boxWidth * 0.25;
    return [
      svg("path", { class: "loop", "marker-end": "url(#arrow)", d: `M${from},${top(last) + boxHeight}V${bottom + 12}H${to}V${top(first) + boxHeight + 1}` }),
      svg("text", { x: (from + to) / 2, y: bottom + 16 }, `up to ${plural(loop.max_turns, "turn")}`),
    ];
  });
  const height = bottom + (returns.length ? loopRoom : 0);
  const marker = svg("marker", { id: "arrow", viewBox: "0 0 6 6", refX: 6, refY: 3, markerWidth: 5, markerHeight: 5, orient: "auto" }, svg("polygon", { points: "0,0 6,3 0,6" }));
  return h("div.flow", { style: { width: `${width}px`, height: `${height}px` } },
    svg("svg", { width, height, "aria-hidden": "true" }, marker, arrows, returns),
    stages.map((stage, i) => box(stage, data, { left: `${left(places[i])}px`, top: `${top(places[i])}px`, width: `${boxWidth}px`, height: `${boxHeight}px` })));
}
