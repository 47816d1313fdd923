let clockOffset = 0;

// now is the server's time, which the times in its files are nearer to than the browser's.
export const now = () => Date.now() + clockOffset;

// A parameter may be a list, and is left out if it is null.
export function address(route, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) => [values].flat().filter((value) => value != null).map((value) => [name, value]));
  return `api/${route}?${new URLSearchParams(pairs)}`;
}

export async function request(route, parameters) {
  let response;
  try {
    response = await fetch(address(route, parameters), { signal: AbortSignal.timeout(60_000) });
  } catch {
    throw new Error("The head does not answer, so this is what it last said. If its run is over, `callboard-head view DIR` shows it.");
  }
  if (response.status === 401) throw new Error("The head no longer takes this browser's token. Open the link that it printed when it started.");
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

export async function get(route, parameters) {
  const response = await request(route, parameters);
  clockOffset = Number(response.headers.get("Callboard-Time")) - Date.now();
  return response.json();
}
