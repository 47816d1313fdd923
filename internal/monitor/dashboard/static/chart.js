// One chart, with a line for each of its metrics in each run.
import { axesOf, extent, isSparse, smooth } from "./curves.js";
import { faded, h, paint, palette, swatch } from "./dom.js";
import { compact, count, number } from "./format.js";
import { keyLabel } from "./keys.js";
import { Pointing } from "./pointing.js";

// Ticks are shortened, as in 20K, only if they still differ then.
function tickLabels(ticks) {
  const short = ticks.some((tick) => Math.abs(tick) >= 1e4) && ticks.every((tick) => Number(tick.toPrecision(3)) === tick);
  return ticks.map((tick) => (short ? compact(tick) : number(tick, 6)));
}

const wholeSteps = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));

// Where colors stand for runs, these tell metrics apart.
const dashes = [[], [6, 4], [2, 3], [10, 3, 2, 3]], dashSigns = ["──", "╌╌", "┄┄", "─·─"];

const noCurve = { steps: [], mean: [] };

export class Chart {
  // With remove, the caption has a button for each key.
  constructor(keys, group, remove) {
    const { runs } = group, alone = runs.length === 1;
    Object.assign(this, { keys, group, visible: false, pointing: new Pointing(this), area: h("div.area"), values: keys.map(() => h("span.value")) });
    this.lines = keys.flatMap((key, k) => runs.map((run, r) => ({
      key, run, color: palette(alone ? k : r), dash: alone ? [] : dashes[k % dashes.length], label: [!alone && run, (alone || keys.length > 1) && keyLabel(key)].filter(Boolean).join(": "),
    })));
    const sign = (k) => keys.length > 1 && (alone ? swatch(palette(k)) : h("span.muted", dashSigns[k % dashes.length]));
    this.node = h("figure.chart", { "data-key": keys[0] }, h("figcaption", keys.map((key, k) => h("span.entry", { "data-line": key },
      sign(k), h("span.key", { title: key }, keyLabel(key)), this.values[k],
      remove && h("button.quiet", { "aria-label": `Remove ${keyLabel(key)}`, onclick: () => remove(key) }, "✕")))), this.area);
  }

  size() {
    return { width: this.area.clientWidth, height: this.area.clientHeight };
  }

  options() {
    const { lines, group } = this, banded = group.runs.length === 1, colors = lines.map((line) => paint(line.color)), scales = [...new Set(this.axes)];
    const grid = { stroke: paint("var(--grid)"), width: 1 };
    const axis = { stroke: paint("var(--muted)"), grid, ticks: { show: false }, font: `11px ${getComputedStyle(document.body).fontFamily}` };
    const yRange = (scale) => () => {
      const [low, high] = extent(this.curves.filter((_, i) => this.axes[i] === scale), banded);
      return low === 0 && high === 0 ? [-1, 1] : uPlot.rangeNum(low, high, 0.1, true);
    };
    const dotted = (curve) => curve.steps.length < 60 && isSparse(curve);
    return {
      ...this.size(),
      pxAlign: false,
      padding: [8, scales.length > 1 ? 0 : 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { setScale: false, click() {} }, bind: { dblclick: () => () => group.zoom(null) } },
      scales: {
        x: { time: false, range: (_plot, _from, to) => group.range() ?? [0, Math.max(to, group.lastStep, 1)] },
        ...Object.fromEntries(scales.map((scale) => [`y${scale}`, { range: yRange(scale) }])),
      },
      axes: [
        { ...axis, size: 24, space: 48, incrs: wholeSteps, values: (_, steps) => tickLabels(steps) },
        ...scales.map((scale, place) => ({
          ...axis, ...(scales.length > 1 && { stroke: colors[scale] }), scale: `y${scale}`, side: place % 2 ? 1 : 3, grid: { ...grid, show: place === 0 }, space: 22,
          values: (_, values) => tickLabels(values), size: (_, labels) => 14 + 6.5 * Math.max(4, ...(labels ?? []).map((text) => text.length)),
        })),
      ],
      // Each line has its lowest and highest values, its mean, and that smoothed.
      series: [{}, ...lines.flatMap(({ dash }, i) => [
        { width: 0, stroke: "transparent" },
        { width: 0, stroke: "transparent" },
        { stroke: faded(colors[i], banded ? 0.3 : 0.16), width: 1, dash },
        { stroke: colors[i], width: 1.75, dash, points: { show: () => dotted(this.curves[i]), size: 5, fill: colors[i] } },
      ].map((series) => ({ scale: `y${this.axes[i]}`, points: { show: false }, ...series })))],
      bands: banded ? colors.map((color, i) => ({ series: [4 * i + 2, 4 * i + 1], fill: faded(color, 0.16) })) : [],
      hooks: {
        init: [(plot) => this.pointing.attach(plot)], setCursor: [() => this.pointing.moved()],
        setSelect: [(plot) => this.selected(plot)], draw: [(plot) => this.drawMarks(plot)],
      },
    };
  }

  // set takes each run's curves by their keys.
  set(answers) {
    const { group, lines } = this, curves = lines.map(({ run, key }) => answers.get(run)?.[key] ?? noCurve), marks = group.marksOn(this.keys);
    const drawn = JSON.stringify([curves, marks, group.smoothing, group.range(), group.lastStep]), axes = axesOf(lines, curves);
    if (drawn === this.drawn) return;
    if (String(axes) !== String(this.axes)) this.close();
    Object.assign(this, { drawn, answers, curves, marks, axes, smoothed: curves.map((curve) => smooth(curve.mean, isSparse(curve) ? 0 : group.smoothing)) });
    const joined = uPlot.join(curves.map((curve, i) => {
      const none = curve.steps.map(() => undefined);
      return [curve.steps, curve.min ?? none, curve.max ?? none, curve.mean, this.smoothed[i]];
    }));
    this.tones ??= { bad: paint("var(--bad)"), warn: paint("var(--warn)") };
    this.plot ??= new uPlot(this.options(), null, this.area);
    this.plot.setData(joined[0].length ? joined : joined.map((_, series) => [series ? null : 0]));
    this.node.dataset.lastStep = joined[0].at(-1) ?? 0;
    this.keys.forEach((key, k) => this.caption(this.values[k], curves.filter((_, i) => lines[i].key === key)));
  }

  caption(value, curves) {
    const notFinite = curves.flatMap((curve) => curve.not_finite ?? []), absent = this.group.range() && curves.every((curve) => !curve.last);
    const last = absent ? h("span.muted", "none in these steps") : curves.length === 1 && curves[0].last ? number(curves[0].last) : "";
    value.replaceChildren(notFinite.length ? h("span.pill.bad", `not finite near step ${count(Math.min(...notFinite))}`) : "", " ", last);
    value.title = "The last value, not smoothed";
  }

  drawMarks(plot) {
    const { ctx, bbox } = plot, unit = devicePixelRatio, bottom = bbox.top + bbox.height;
    for (const { step, tone } of this.marks) {
      const x = plot.valToPos(step, "x", true);
      if (x < bbox.left || x > bbox.left + bbox.width) continue;
      ctx.fillStyle = this.tones[tone];
      ctx.beginPath();
      ctx.moveTo(x, bottom - 6 * unit);
      ctx.lineTo(x + 4 * unit, bottom);
      ctx.lineTo(x - 4 * unit, bottom);
      ctx.fill();
    }
  }

  selected(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ width: 0, height: 0 }, false);
    if (width > 4) this.group.zoom([Math.max(Math.floor(plot.posToVal(left, "x")), 0), Math.ceil(plot.posToVal(left + width, "x"))]);
  }

  close() {
    this.pointing.close();
    this.plot?.destroy();
    this.plot = null;
  }
}
