// What the pointer does on a chart: it reads values off, and opens a step's samples.
import { isSparse, pointAt } from "./curves.js";
import { h, swatch, tooltip } from "./dom.js";
import { count, number } from "./format.js";
import { isEvaluation } from "./keys.js";
import { link } from "./view.js";

// A dot draws the pointer from this many pixels away, or it could hardly be hit among the steps of a dense line.
const reach = 7;
const doubleClickMs = 300;

const nearest = (items, distance) => items.reduce((best, item) => (best === undefined || distance(item) < distance(best) ? item : best), undefined);

function stepAt({ plot, curves }, left) {
  const { min, max } = plot.scales.x, distance = (step) => Math.abs(plot.valToPos(step, "x") - left);
  const among = (some) => nearest(some.flatMap((curve) => curve.steps).filter((step) => step >= min && step <= max), distance);
  const dot = among(curves.filter(isSparse));
  return distance(dot) <= Math.min(reach, plot.over.clientWidth / (4 * Math.max(1, ...curves.filter(isSparse).map((curve) => curve.steps.length)))) ? dot : among(curves);
}

function reading(line, curve, smoothed, step) {
  const at = pointAt(curve, step), name = [swatch(line.color), h("span", line.label)];
  if (at < 0) return h("div.reading", name, h("span.muted", curve.not_finite?.includes(step) ? "not finite" : "no value at this step"));
  const note = curve.first?.[at] < curve.steps[at]
    ? `mean of steps ${count(curve.first[at])} to ${count(curve.steps[at])}, from ${number(curve.min[at], 3)} to ${number(curve.max[at], 3)}`
    : number(smoothed[at]) !== number(curve.mean[at]) && `smoothed ${number(smoothed[at])}`;
  return h("div.reading", name, h("strong", number(curve.mean[at])), note && h("span.muted", note));
}

export class Pointing {
  constructor(chart) {
    this.chart = chart;
  }

  attach({ over }) {
    over.addEventListener("pointerdown", (event) => (this.pressed = event));
    over.addEventListener("click", (event) => this.clicked(event));
  }

  // target returns the samples of the line that is nearest to the pointer, among those with a point at the step.
  target(step, top) {
    const { lines, curves, smoothed, axes, plot, group } = this.chart;
    const points = lines.map((line, i) => ({ line, i, at: pointAt(curves[i], step) })).filter(({ line, at }) => at >= 0 && group.overviewOf(line.run)?.samples);
    const line = nearest(points, ({ i, at }) => Math.abs(plot.valToPos(smoothed[i][at], `y${axes[i]}`) - top))?.line;
    return line && { run: line.run, page: "samples", evaluation: isEvaluation(line.key), step };
  }

  moved() {
    const { plot, lines, curves, smoothed, marks } = this.chart, { left, top } = plot.cursor, wasOver = this.step !== undefined;
    const step = (this.step = left >= 0 ? stepAt(this.chart, left) : undefined);
    this.samples = step === undefined ? null : this.target(step, top);
    plot.over.classList.toggle("leads", Boolean(this.samples));
    if (step === undefined) return void (wasOver && tooltip(null));
    const box = plot.over.getBoundingClientRect(), whose = this.chart.group.runs.length > 1 ? ` of ${this.samples?.run}` : "";
    tooltip([
      h("div.muted", step === 0 ? "step 0, before training" : `step ${count(step)}`),
      lines.map((line, i) => reading(line, curves[i], smoothed[i], step)),
      marks.filter((mark) => Math.abs(plot.valToPos(mark.step, "x") - left) < reach).slice(0, 3).map((mark) => h(`div.${mark.tone}-text`, mark.words)),
      this.samples && h("div.muted", `${this.pressed?.pointerType === "touch" ? "Tap again" : "Click"} for the ${this.samples.evaluation ? "evaluation's " : ""}samples${whose}`),
    ], box.left + left, box.top + top);
  }

  clicked(event) {
    clearTimeout(this.timer);
    const { samples, pressed, tappedAt } = this, touched = pressed?.pointerType === "touch";
    this.tappedAt = event.clientX;
    if (!samples || Math.abs(event.clientX - pressed?.clientX) > 4) return;
    // A finger cannot hover, so its first tap only reads the values.
    if (touched ? Math.abs(event.clientX - tappedAt) < 3 * reach : event.detail <= 1) this.timer = setTimeout(() => (location.hash = link(samples)), doubleClickMs);
  }

  close() {
    clearTimeout(this.timer);
  }
}
