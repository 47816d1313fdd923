// Routes between pages, and keeps the one in view up to date.
//
// A page is a function of the address's parameters and of a function that asks for a refresh.
// It returns {node, refresh}, and perhaps close.
import { get } from "./api.js";
import { clusterPage } from "./cluster.js";
import { comparePage } from "./compare.js";
import { link, pill, show, tooltip } from "./dom.js";
import { isLive, updateAges } from "./format.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";

const refreshMs = 1000, healthMs = 5000;
const trouble = document.getElementById("trouble");
const pages = new Map([["runs", runsPage], ["compare", comparePage], ["cluster", clusterPage]]);

// poll repeats work while the tab is in view. A slow server is asked less often.
function poll(work, intervalMs) {
  let timer, busy = false, again = false, stopped = false;
  async function run() {
    clearTimeout(timer);
    again = busy;
    if (busy || stopped) return;
    busy = true;
    const began = performance.now();
    if (!document.hidden) await work();
    busy = false;
    timer = setTimeout(run, again ? 0 : Math.min(Math.max(intervalMs, 3 * (performance.now() - began)), 10_000));
  }
  queueMicrotask(run);
  return { run, stop: () => (stopped = true) };
}

// landingPage goes straight to the run that was most likely meant.
function landingPage() {
  return {
    node: "",
    async refresh() {
      const runs = (await get("runs")).filter((run) => run.out), live = runs.filter(isLive);
      const meant = live.length === 1 ? live : runs;
      if (location.hash.length < 2) location.replace(link(meant.length === 1 ? { run: meant[0].id } : { page: "runs" }));
    },
  };
}

let current;

function route() {
  current?.polling.stop();
  current?.page.close?.();
  tooltip(null);
  const parameters = new URLSearchParams(location.hash.slice(1)), name = parameters.get("page");
  const open = pages.get(name) ?? (parameters.has("run") ? runPage : location.hash.length > 1 ? runsPage : landingPage);
  document.title = "Callboard";
  document.getElementById("to-runs").classList.toggle("here", name !== "cluster");
  document.getElementById("to-cluster").classList.toggle("here", name === "cluster");
  const polling = poll(async () => {
    const problem = await page.refresh().then(() => "", (error) => error.message);
    if (page !== current.page) return;
    trouble.hidden = !problem;
    trouble.textContent = problem;
    updateAges();
  }, refreshMs);
  const page = open(parameters, polling.run);
  current = { page, polling };
  document.querySelector("main").replaceChildren(page.node);
}

async function showHealth() {
  const status = await get("cluster").catch(() => undefined);
  if (status === null) health.stop();
  if (!status) return;
  document.getElementById("to-cluster").hidden = false;
  show(document.getElementById("health"), status.state, (state) => pill(state));
}

const dark = matchMedia("(prefers-color-scheme: dark)");

// Canvases have their colors painted in, so the page is made anew.
function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? (dark.matches ? "dark" : "light");
  route();
}

document.getElementById("theme").addEventListener("click", () => {
  const wantsDark = document.documentElement.dataset.theme === "light";
  if (wantsDark === dark.matches) localStorage.removeItem("theme");
  else localStorage.setItem("theme", wantsDark ? "dark" : "light");
  applyTheme();
});
dark.addEventListener("change", applyTheme);
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", () => current.polling.run());
const health = poll(showHealth, healthMs);
applyTheme();
