// What the pages that show stages agree on.
import { now } from "./api.js";
import { palette } from "./dom.js";

// The work between calls has the same colors in every run.
export const overheads = new Map(Object.entries({
  fetch: "var(--fetch)", wait: "var(--idle)", "weight sync": "var(--sync)", offload: "var(--offload)", checkpoint: "var(--checkpoint)", "start-up": "var(--own)",
}));

const allStages = (plan) => [...(plan?.stages ?? []), ...(plan?.evaluation?.stages ?? [])];

// isOwn reports whether the plan has added a stage by itself, as it does to read the data.
export const isOwn = (plan, name) => allStages(plan).some((stage) => stage.name === name && stage.model.startsWith("_"));

export function stageColor(plan, name) {
  const names = [...new Set(allStages(plan).filter((stage) => !stage.model.startsWith("_")).map((stage) => stage.name))];
  return overheads.get(name) ?? (names.includes(name) ? palette(names.indexOf(name)) : "var(--own)");
}

// shares returns [name, share] for each stage, the largest first.
export const shares = (timing) => Object.entries(timing.stages).map(([name, stage]) => [name, stage.charged / timing.seconds]).sort((a, b) => b[1] - a[1]);

// bottleneck returns [name, share], as the run's summary picks it.
export const bottleneck = (timing) => (timing ? shares(timing).find(([name]) => name !== "start-up") : undefined);

// Speeds leave start-up out, since it says nothing of the steps to come.
export const workSeconds = (timing) => timing.seconds - (timing.stages["start-up"]?.charged ?? 0);

export const stepSeconds = (timing) => workSeconds(timing) / timing.steps;

// A run counts as stalled after both this many usual steps and this many seconds without one.
const stalledSteps = 5, stalledSeconds = 60;

export function isStalled({ state, updated, timing }) {
  return state === "running" && timing && (now() - new Date(updated)) / 1000 > Math.max(stalledSteps * stepSeconds(timing), stalledSeconds);
}
