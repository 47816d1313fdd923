// Which metrics say the most, and which belong on one chart.
import { naturally } from "./format.js";

export const isEvaluation = (key) => key.startsWith("eval/");

const byLength = (keys) => keys.filter((key) => !/^(@|(eval\/)?data\/)/.test(key)).sort((a, b) => a.length - b.length || naturally(a, b));

// heldOut is the evaluation's most telling metric, whatever its column is called.
function heldOut(keys) {
  const own = byLength(keys.filter(isEvaluation));
  return [/^eval\/reward\/mean$/, /(reward|score|acc|correct|success|match|pass)[^/]*\/mean$/, /^(?!eval\/(truncated|done|weight_version)\/).*\/mean$/, /\/loss$/]
    .map((pattern) => own.find((key) => pattern.test(key))).find(Boolean);
}

// headline orders the metrics by how well they say whether a run is learning.
export function headline(keys) {
  const own = byLength(keys.filter((key) => !isEvaluation(key))), first = (pattern) => own.find((key) => pattern.test(key));
  const [reward, loss, ...rest] = [/reward\/mean$/, /\/loss$/, /^(?!prompt|loss_mask).*\/length$/, /\/entropy$/, /\/kl$/].map(first);
  return [...new Set([reward, loss, heldOut(keys), ...rest, ...own.filter((key) => key.endsWith("/mean")), ...own].filter(Boolean))];
}

// withEvaluation returns the keys of a metric's chart: its own, and its counterpart's on held-out prompts.
export function withEvaluation(key, keys) {
  if (/^(?!data\/).*\/(mean|loss|length|accuracy)$/.test(key) && keys.includes(`eval/${key}`)) return [key, `eval/${key}`];
  return key === "reward/mean" && heldOut(keys) ? [key, heldOut(keys)] : [key];
}

export function overviewCharts(keys) {
  const charts = [];
  for (const key of headline(keys)) {
    if (charts.length < 4 && !charts.flat().includes(key)) charts.push(withEvaluation(key, keys));
  }
  return charts;
}

export const keyLabel = (key) => key.replace(/^@/, "");
