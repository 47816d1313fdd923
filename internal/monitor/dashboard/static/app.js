// Routes between pages, and keeps the one in view up to date.
//
// A page is a function of its View. It returns {node, refresh}, and perhaps close.
import { contact, end, get, getRuns, isLive, request } from "./api.js";
import { clusterPage } from "./cluster.js";
import { comparePage } from "./compare.js";
import { pill, show, tooltip } from "./dom.js";
import { updateAges } from "./format.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { link, View } from "./view.js";

const refreshMs = 1000, healthMs = 5000;
const trouble = document.getElementById("trouble");
const pages = new Map([["runs", runsPage], ["compare", comparePage], ["cluster", clusterPage]]);

// poll repeats work while the tab is in view. A slow server is asked less often.
function poll(work, intervalMs) {
  let timer, last = Promise.resolve(), next = null, stopped = false;
  // run waits for work that begins after the call.
  const run = () => (next ??= last = last.then(async () => {
    next = null;
    clearTimeout(timer);
    if (stopped) return;
    const began = performance.now();
    if (!document.hidden || contact.ended) await work();
    timer = setTimeout(run, Math.min(Math.max(intervalMs, 3 * (performance.now() - began)), 10_000));
  }));
  run();
  return { run, stop: () => (stopped = true) };
}

// landingPage goes straight to the run that was most likely meant.
function landingPage() {
  return {
    node: "",
    async refresh() {
      const runs = (await getRuns()).filter((run) => run.out), live = runs.filter(isLive);
      const meant = live.length === 1 ? live : runs;
      if (location.hash.length < 2) location.replace(link(meant.length === 1 ? { run: meant[0].id } : { page: "runs" }));
    },
  };
}

function report(problem) {
  const tone = !contact.lost ? "bad" : contact.ended ? "busy" : "warn";
  trouble.className = `banner ${tone}`;
  trouble.textContent = {
    bad: problem,
    busy: "The run has ended, and its dashboard with it. `callboard-head view DIR` shows all of its pages.",
    warn: "The head does not answer, so this is what it last said. If it is gone for good, `callboard-head view DIR` shows a run's folder.",
  }[tone];
  trouble.hidden = !trouble.textContent;
}

let current;
// A page fills only after it has asked the head, which is too late for the browser to scroll it back.
const scrolled = new Map();

function route() {
  if (current) {
    scrolled.set(current.view.link(), scrollY);
    current.polling.stop();
    current.view.close();
    current.page.close?.();
  }
  tooltip(null);
  const view = new View(() => void polling.run()), name = view.get("page");
  const open = pages.get(name) ?? (view.has("run") ? runPage : location.hash.length > 1 ? runsPage : landingPage);
  document.title = "Callboard";
  document.getElementById("to-runs").classList.toggle("here", name !== "cluster");
  document.getElementById("to-cluster").classList.toggle("here", name === "cluster");
  let top = scrolled.get(view.link());
  const polling = poll(async () => {
    const wasOver = contact.ended && contact.lost, problem = await page.refresh().then(() => "", (error) => error.message);
    if (page !== current.page) return;
    if (wasOver && !contact.lost) location.reload(); // another head has the port
    report(problem);
    updateAges();
    if (top) scrollTo({ top });
    top = null;
  }, refreshMs);
  const page = open(view);
  current = { view, page, polling };
  document.querySelector("main").replaceChildren(page.node);
}

function redraw() {
  current?.view.flush();
  route();
}

// A dashboard that ends with its run waits until each page has had a last look.
async function awaitEnding() {
  const page = Math.random(), pause = () => new Promise((resolve) => setTimeout(resolve, refreshMs, false));
  let ending = false;
  while (ending === false) ending = await request("ending", { page }).then((response) => response.json()).catch(pause);
  if (!ending) return;
  end();
  redraw();
  await Promise.allSettled([current.polling.run(), getRuns().then((runs) => Promise.all(runs.map(({ id }) => get("run", { run: id }))))]);
  await request("ending", { page, done: true }).catch(() => {});
}

async function showHealth() {
  const status = await get("cluster").catch(() => undefined);
  if (status === null) health.stop();
  if (!status) return;
  document.getElementById("to-cluster").hidden = contact.ended;
  show(document.getElementById("health"), contact.lost ? "unknown" : status.state, (state) => pill(state));
}

const dark = matchMedia("(prefers-color-scheme: dark)");

// Canvases have their colors painted in, so the page is made anew.
function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? (dark.matches ? "dark" : "light");
  redraw();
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
awaitEnding();
