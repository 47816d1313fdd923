// The arithmetic of a chart's lines. A curve is what api/series returns for a key.

// smooth is TensorBoard's: an exponential average without its bias towards 0.
export function smooth(values, weight) {
  let sum = 0, total = 0;
  return values.map((value) => (sum = sum * weight + value) / (total = total * weight + 1));
}

// A sparse series, such as an evaluation's, would lag far behind if it were smoothed.
export const isSparse = (curve) => !curve.min && (curve.steps.length < 12 || curve.steps.at(-1) - curve.steps[0] > 3 * curve.steps.length);

// pointAt returns the place of the point that stands for a step, or -1. It never takes a neighbour's.
export const pointAt = (curve, step) => curve.steps.findIndex((last, at) => (curve.first?.[at] ?? last) <= step && step <= last);

const family = (key) => key.replace(/^eval\//, "").replace(/\/(mean|min|max)$/, "");

// axesOf gives each line the place of the first one that it can share an axis with: one of the same metric, or of a like size.
export function axesOf(lines, curves) {
  const alike = 5, sizes = curves.map((curve) => Math.max(0, ...curve.mean.map(Math.abs))), axes = [];
  for (const [at, { key }] of lines.entries()) {
    const kin = lines.findIndex((other) => family(other.key) === family(key));
    const near = axes.find((axis) => !sizes[at] || (sizes[at] <= alike * sizes[axis] && sizes[axis] <= alike * sizes[at]));
    axes.push(kin < at ? axes[kin] : near ?? at);
  }
  return axes;
}

// extent returns the lowest and the highest value of some curves, or of their bands.
export function extent(curves, withBands) {
  const values = curves.flatMap((curve) => (withBands && curve.min ? [...curve.min, ...curve.max] : curve.mean));
  return values.length ? [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))] : [0, 0];
}
