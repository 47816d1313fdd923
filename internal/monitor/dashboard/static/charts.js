// Metric charts, for one run or several. They share a range of steps, and only those in view are fetched.
import { get } from "./api.js";
import { faded, h, paint, palette, swatch, tooltip } from "./dom.js";
import { compact, count, number } from "./format.js";

const keysInRequest = 24;

// smooth is TensorBoard's: an exponential average without its bias towards 0.
function smooth(values, weight) {
  let sum = 0, total = 0;
  return values.map((value) => (sum = sum * weight + value) / (total = total * weight + 1));
}

// A sparse series, such as an evaluation's, would lag far behind if it were smoothed.
const isSparse = (curve) => !curve.min && (curve.steps.length < 12 || curve.steps.at(-1) - curve.steps[0] > 3 * curve.steps.length);

// Ticks are shortened, as in 20K, only if they still differ then.
function tickLabels(ticks) {
  const short = ticks.some((tick) => Math.abs(tick) >= 1e4) && ticks.every((tick) => Number(tick.toPrecision(3)) === tick);
  return ticks.map((tick) => (short ? compact(tick) : number(tick, 6)));
}

// Each run has these series, in this order.
const [lowest, highest, middle, smoothed, seriesInRun] = [1, 2, 3, 4, 4];

class Chart {
  constructor(key, group) {
    Object.assign(this, { key, group, visible: false, curves: [], marks: [] });
    this.value = h("span.value");
    this.area = h("div.area");
    this.node = h("figure.chart", { "data-key": key }, h("figcaption", h("span.key", { title: key }, key.replace(/^@/, "")), this.value), this.area);
  }

  size() {
    return { width: this.area.clientWidth, height: this.area.clientHeight };
  }

  options() {
    const { runs } = this.group, alone = runs.length === 1;
    const axis = { stroke: paint("var(--muted)"), grid: { stroke: paint("var(--grid)"), width: 1 }, ticks: { show: false }, font: `11px ${getComputedStyle(document.body).fontFamily}` };
    const hidden = { width: 0, stroke: "transparent", points: { show: false } };
    const colors = runs.map((_, run) => paint(palette(run)));
    return {
      ...this.size(),
      pxAlign: false,
      padding: [8, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { setScale: false }, bind: { dblclick: () => () => this.group.zoom(null) } },
      scales: {
        x: { time: false, range: (_plot, _from, to) => this.group.range ?? [0, Math.max(to, this.group.lastStep, 1)] },
        y: { range: (_, low, high) => (low === high && !low ? [-1, 1] : uPlot.rangeNum(low, high, 0.1, true)) },
      },
      axes: [
        { ...axis, size: 24, space: 48, incrs: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power)), values: (_, steps) => tickLabels(steps) },
        { ...axis, space: 22, values: (_, values) => tickLabels(values), size: (_, labels) => 14 + 6.5 * Math.max(4, ...(labels ?? []).map((text) => text.length)) },
      ],
      series: [{}, ...colors.flatMap((color, run) => [
        { ...hidden, auto: alone },
        { ...hidden, auto: alone },
        { stroke: faded(color, alone ? 0.3 : 0.16), width: 1, points: { show: false } },
        { stroke: color, width: 1.75, points: { show: () => this.curves[run].steps.length < 40 && isSparse(this.curves[run]), size: 5, fill: color } },
      ])],
      bands: alone ? [{ series: [highest, lowest], fill: faded(colors[0], 0.16) }] : [],
      hooks: { setSelect: [(plot) => this.selected(plot)], setCursor: [(plot) => this.hovered(plot)], draw: [(plot) => this.drawMarks(plot)] },
    };
  }

  // set takes a curve for each run, and the steps to mark as failures.
  set(curves, failedAt) {
    const { smoothing, range, lastStep } = this.group, drawn = JSON.stringify([curves, failedAt, smoothing, range, lastStep]);
    if (drawn === this.drawn) return;
    Object.assign(this, { drawn, curves, marks: failedAt });
    const tables = curves.map((curve) => {
      const none = curve.steps.map(() => undefined);
      return [curve.steps, curve.min ?? none, curve.max ?? none, curve.mean, smooth(curve.mean, isSparse(curve) ? 0 : smoothing)];
    });
    this.bad ??= paint("var(--bad)");
    this.plot ??= new uPlot(this.options(), null, this.area);
    const joined = tables.length === 1 ? tables[0] : uPlot.join(tables);
    this.plot.setData(joined[0].length ? joined : joined.map((_, series) => [series ? null : 0]));
    this.node.dataset.lastStep = joined[0].at(-1) ?? 0;

    const notFinite = curves.flatMap((curve) => curve.not_finite ?? []);
    const last = curves.length === 1 && curves[0].last ? number(curves[0].last) : "";
    this.value.replaceChildren(notFinite.length ? h("span.pill.bad", `not finite near step ${count(Math.min(...notFinite))}`) : "", " ", last);
    this.value.title = "The last value, not smoothed";
  }

  drawMarks({ ctx, bbox }) {
    const unit = devicePixelRatio, bottom = bbox.top + bbox.height;
    ctx.fillStyle = this.bad;
    for (const step of this.marks) {
      const x = this.plot.valToPos(step, "x", true);
      if (x < bbox.left || x > bbox.left + bbox.width) continue;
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
    if (width > 4) this.group.zoom([Math.floor(plot.posToVal(left, "x")), Math.ceil(plot.posToVal(left + width, "x"))]);
  }

  hovered(plot) {
    const { idx, left, top } = plot.cursor;
    if (idx == null || left < 0) {
      if (this.hovering) tooltip(null);
      this.hovering = false;
      return;
    }
    this.hovering = true;
    const step = plot.data[0][idx], box = plot.over.getBoundingClientRect();
    const rows = this.group.runs.map((id, run) => {
      // Runs of different lengths have their points at different steps.
      const series = (which) => plot.data[run * seriesInRun + which];
      const at = series(middle).findIndex((value, index) => index >= idx && value != null);
      if (at < 0) return null;
      const spread = series(lowest)[at] != null && ` (${number(series(lowest)[at], 3)} to ${number(series(highest)[at], 3)})`;
      const trend = series(smoothed)[at] !== series(middle)[at] && ` smoothed ${number(series(smoothed)[at])}`;
      return h("div", swatch(palette(run)), h("strong", number(series(middle)[at])), h("span.muted", spread || trend), this.group.runs.length > 1 && ` ${id}`);
    });
    const failed = this.marks.find((mark) => Math.abs(plot.valToPos(mark, "x") - left) < 6);
    tooltip([h("div.muted", `step ${count(step)}`), rows, failed != null && h("div.bad-text", `a failure after step ${count(failed)}`)], box.left + left, box.top + top);
  }
}

export class Charts {
  constructor(runs, refreshNow) {
    Object.assign(this, { runs, refreshNow, range: null, lastStep: 0, byKey: new Map(), byNode: new WeakMap() });
    this.smoothing = Number(localStorage.getItem("smoothing") ?? 0.7);
    this.zoomed = h("button", { hidden: true, onclick: () => this.zoom(null) });
    this.resizes = new ResizeObserver((entries) => {
      for (const chart of entries.map(({ target }) => this.byNode.get(target))) if (chart.node.isConnected) chart.plot?.setSize(chart.size());
    });
    this.sightings = new IntersectionObserver((entries) => {
      for (const { target, isIntersecting } of entries) this.byNode.get(target).visible = isIntersecting;
      if (entries.some((entry) => entry.isIntersecting)) refreshNow();
    }, { rootMargin: "400px" });
  }

  // node returns the chart of a metric, for the caller to place.
  node(key) {
    if (!this.byKey.has(key)) {
      const chart = new Chart(key, this);
      this.byKey.set(key, chart);
      this.byNode.set(chart.node, chart);
      this.resizes.observe(chart.node);
      this.sightings.observe(chart.node);
    }
    return this.byKey.get(key).node;
  }

  controls() {
    const oninput = (event) => {
      localStorage.setItem("smoothing", (this.smoothing = Number(event.target.value)));
      for (const chart of this.byKey.values()) if (chart.visible && chart.plot) chart.set(chart.curves, chart.marks);
    };
    return [this.zoomed, h("label.muted", "Smoothing", h("input", { type: "range", min: 0, max: 0.98, step: 0.01, value: this.smoothing, oninput }))];
  }

  zoom(range) {
    this.range = range;
    this.zoomed.hidden = !range;
    this.zoomed.textContent = range ? `Steps ${count(range[0])} to ${count(range[1])} ✕` : "";
    this.refreshNow();
  }

  // refresh takes the overview of each run.
  async refresh(overviews) {
    this.lastStep = Math.max(...overviews.map((run) => run.step));
    const charts = [...this.byKey.values()].filter((chart) => chart.visible);
    for (let at = 0; at < charts.length; at += keysInRequest) {
      const some = charts.slice(at, at + keysInRequest), key = some.map((chart) => chart.key);
      const answers = await Promise.all(this.runs.map((run) => get("series", { run, key, from: this.range?.[0], to: this.range?.[1] })));
      if (this.closed) return;
      for (const chart of some) chart.set(answers.map((curves) => curves[chart.key]), overviews.length === 1 ? overviews[0].failed_at : []);
    }
  }

  close() {
    this.closed = true;
    this.resizes.disconnect();
    this.sightings.disconnect();
    for (const chart of this.byKey.values()) chart.plot?.destroy();
  }
}
