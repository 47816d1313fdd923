import { queryOf } from "./view.js";

// lost means that the head did not answer last time, and ended that it has said goodbye.
export const contact = { lost: false, ended: false };

let clockOffset = 0;

// now is the server's time, which the times in its files are nearer to than the browser's.
export const now = () => Date.now() + clockOffset;

export const address = (route, parameters = {}) => `api/${route}?${queryOf(parameters)}`;

export async function request(route, parameters) {
  const response = await fetch(address(route, parameters), { signal: AbortSignal.timeout(60_000) }).catch(() => null);
  // A proxy answers for a head that does not.
  contact.lost = !response || response.status >= 502;
  if (contact.lost) throw new Error("The head does not answer.");
  if (response.status === 401) throw new Error("The head no longer takes this browser's token. Open the link that it printed when it started.");
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

const answers = new Map(), keptAnswers = 40;

// end forgets what was said of a run that has since ended.
export function end() {
  contact.ended = true;
  answers.clear();
}

// A record's id may have more digits than a number here holds.
const keepDigits = (_, value, context) => (!Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? context.source : value);

// get returns what the head last said, if it is gone.
export async function get(route, parameters) {
  const asked = address(route, parameters);
  let text = answers.get(asked);
  try {
    const response = await request(route, parameters);
    clockOffset = Number(response.headers.get("Callboard-Time")) - Date.now();
    text = await response.text().catch((error) => ((contact.lost = true), Promise.reject(error)));
  } catch (error) {
    if (!contact.lost || text === undefined) throw error;
  }
  answers.delete(asked);
  answers.set(asked, text);
  if (answers.size > keptAnswers) answers.delete(answers.keys().next().value);
  return JSON.parse(text, route.startsWith("samples") ? keepDigits : undefined);
}

export const orAbsent = (error) => (error.status === 404 ? null : Promise.reject(error));

export const isLive = (run) => ["waiting", "running", "stopping"].includes(run.state);

// Nobody knows what has become of a live run whose head is silent.
const believed = (run) => (contact.lost && isLive(run) ? { ...run, state: "unknown", reason: "" } : run);

export const getRun = async (run) => believed(await get("run", { run }));

export const getRuns = async () => (await get("runs")).map(believed);
