// A page's charts, for one run or several. They share a range of steps, and only those in view are fetched.
import { contact, get, orAbsent } from "./api.js";
import { Chart } from "./chart.js";
import { h } from "./dom.js";
import { count } from "./format.js";

const chartsInRequest = 24;

export class Charts {
  constructor(runs, view) {
    Object.assign(this, { runs, view, lastStep: 0, overviews: [], byName: new Map(), byNode: new WeakMap() });
    this.smoothing = Number(localStorage.getItem("smoothing") ?? 0.7);
    this.zoomed = h("button.zoomed", { hidden: true, title: "Zoom out", onclick: () => this.zoom(null) });
    this.resizes = new ResizeObserver((entries) => {
      for (const chart of entries.map(({ target }) => this.byNode.get(target))) if (chart.node.isConnected) chart.plot?.setSize(chart.size());
    });
    this.sightings = new IntersectionObserver((entries) => {
      for (const { target, isIntersecting } of entries) this.byNode.get(target).visible = isIntersecting;
      if (entries.some((entry) => entry.isIntersecting)) view.refresh();
    }, { rootMargin: "400px" });
  }

  // node returns the chart of some metrics, for the caller to place. With remove, the user can take them off it.
  node(keys, remove) {
    const name = JSON.stringify([keys, typeof remove]);
    if (!this.byName.has(name)) {
      const chart = new Chart(keys, this, remove);
      this.byName.set(name, chart);
      this.byNode.set(chart.node, chart);
      this.resizes.observe(chart.node);
      this.sightings.observe(chart.node);
    }
    return this.byName.get(name).node;
  }

  controls() {
    const oninput = (event) => {
      localStorage.setItem("smoothing", (this.smoothing = Number(event.target.value)));
      for (const chart of this.byName.values()) if (chart.visible && chart.plot) chart.set(chart.answers);
    };
    return [this.zoomed, h("label.muted", "Smoothing", h("input", { type: "range", min: 0, max: 0.98, step: 0.01, value: this.smoothing, oninput }))];
  }

  range() {
    return this.view.range("zoom");
  }

  zoom(range) {
    if (String(range) !== String(this.range())) this.view.go({ zoom: range?.join("-") });
  }

  overviewOf(id) {
    return this.overviews.find((run) => run.id === id);
  }

  // marksOn returns a run's failures, and the beginnings of the symptoms that a chart shows.
  marksOn(keys) {
    const { failed_at: failures, symptoms } = (this.runs.length === 1 && this.overviews[0]) || {};
    return [
      ...(failures ?? []).map((step) => ({ step, tone: "bad", words: `a failure after step ${count(step)}` })),
      ...(symptoms ?? []).filter(({ metrics }) => metrics.some((key) => keys.includes(key))).map(({ step, title }) => ({ step, tone: "warn", words: `${title}, since step ${count(step)}` })),
    ];
  }

  // refresh takes the overview of each run that still exists.
  async refresh(overviews) {
    const range = this.range(), charts = [...this.byName.values()].filter((chart) => chart.node.isConnected && (chart.visible || contact.ended));
    Object.assign(this, { overviews, lastStep: Math.max(0, ...overviews.map((run) => run.step)) });
    Object.assign(this.zoomed, { hidden: !range, textContent: range ? `Steps ${count(range[0])} to ${count(range[1])} ✕` : "" });
    for (let at = 0; at < charts.length; at += chartsInRequest) {
      const some = charts.slice(at, at + chartsInRequest), key = [...new Set(some.flatMap((chart) => chart.keys))].sort();
      const answers = await Promise.all(overviews.map(async ({ id }) => [id, await get("series", { run: id, key, from: range?.[0], to: range?.[1] }).catch(orAbsent)]));
      if (this.closed || String(range) !== String(this.range())) return;
      for (const chart of some) chart.set(new Map(answers));
    }
  }

  close() {
    this.closed = true;
    this.resizes.disconnect();
    this.sightings.disconnect();
    for (const chart of this.byName.values()) chart.close();
  }
}
