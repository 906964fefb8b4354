// Calling the service. The token travels only in a header, and is kept only in this tab.

const TOKEN = "streamnb-token";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

/** GET, or POST if there is an event. Paths are relative, so the page works under a proxy's prefix. */
export async function call(path, event, postHeaders = {}) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const request = event === undefined
    ? { headers, signal: AbortSignal.timeout(30000) }
    : { method: "POST", headers: { ...headers, ...postHeaders, "Content-Type": "application/json" }, body: JSON.stringify(event) };
  let response;
  try {
    response = await fetch(path, request);
  } catch {
    throw new Refusal(0, "The service does not answer.");
  }
  if (response.ok) return response.json();
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? `The service answered ${response.status}.`);
}
