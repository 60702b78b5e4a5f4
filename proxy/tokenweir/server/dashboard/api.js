// Reading the admin API. URLs are relative, since a reverse proxy may add a path prefix.

const TIMEOUT_MS = 30_000;

export const proxyUrl = (path) => new URL(path, location.origin + location.pathname).href;
export const apiUrl = (path, query) => `${proxyUrl(`api/${path}`)}?${query ?? ""}`;

/** An error's message is fit to show. `isFinal` is set where asking again would not help. */
export async function read(path, query) {
  const options = { headers: { "X-Requested-With": "fetch" }, signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch(apiUrl(path, query), options).catch((error) => {
    throw new Error(error.name === "TimeoutError" ? "The proxy did not answer in time." : "The proxy cannot be reached.");
  });
  if (response.status === 401) location.reload(); // the session has ended, so sign in again
  const answer = await response.json().catch(() => null); // a load balancer's error page is not JSON
  if (response.ok && answer) return answer;
  const message = answer?.error?.message ?? `The proxy's answer cannot be read (status ${response.status}).`;
  throw Object.assign(new Error(message), { isFinal: response.status === 400 });
}
