// The server's routes. Addresses are relative, so that the page works behind a path prefix.

export class ApiError extends Error {
  constructor(message, code, retryAfter = 1) {
    super(message);
    Object.assign(this, { code, retryAfter });
  }
}

const GRACE_SECONDS = 10;
// The server's error codes for the statuses that a proxy may send.
const PROXY_CODES = { 429: "overloaded", 502: "unreachable", 503: "unreachable", 504: "timeout" };

// The API key as a header value, with one character for each UTF-8 byte.
export let key = "";

export function useKey(text) {
  key = String.fromCharCode(...new TextEncoder().encode(text.trim()));
}

// `seconds` is how long the server may take. Our timeout is longer, since the server's has a better message.
async function send(url, { body, signal, seconds = 0, read = "json" } = {}) {
  const limit = seconds + GRACE_SECONDS, stop = new AbortController(), abort = () => stop.abort();
  signal?.throwIfAborted();
  signal?.addEventListener("abort", abort);
  const timer = setTimeout(abort, Math.min(limit * 1000, 2 ** 31 - 1));
  const headers = key ? { "X-API-Key": key } : {};
  let reply;
  try {
    reply = await fetch(url, { method: body ? "POST" : "GET", headers, body, signal: stop.signal });
    if (reply.ok) return await reply[read]();
    const { error } = await reply.json().catch(() => ({}));
    const message = error?.message ?? `The server answered with the status ${reply.status}.`;
    throw new ApiError(message, error?.code ?? PROXY_CODES[reply.status], Number(reply.headers.get("Retry-After")) || 1);
  } catch (error) {
    signal?.throwIfAborted();
    if (error instanceof ApiError) throw error;
    if (stop.signal.aborted) throw new ApiError(`The server gave no answer in ${limit} s. Check it and the network.`, "timeout");
    throw new ApiError("The server cannot be reached. Check that it is running.", "unreachable");
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}

// As a raw body, a file that starts with { or -- would be read as JSON or as a form.
function asForm(image) {
  const form = new FormData();
  form.append("file", image, "image");
  return form;
}

export const listModels = () => send("v1/models");
export const readLimits = () => send("page/limits");
export const listStreams = () => send("v1/streams");
export const snapshot = (name, width) => send(`v1/streams/${encodeURIComponent(name)}/snapshot?width=${width}`, { read: "blob" });
export const readOpenApi = () => send("openapi.json");

// Models that find masks, keypoints or oriented boxes answer on a detector's routes.
export const routeOf = (task) => (["segment", "pose", "obb"].includes(task) ? "detect" : task);
export const findsObjects = (task) => routeOf(task) === "detect";

export function addressOf(model, parameters) {
  const url = new URL(`v1/models/${encodeURIComponent(model.name)}/${routeOf(model.task)}`, location.href);
  url.search = new URLSearchParams(parameters);
  return url;
}

export async function run(url, image, options) {
  const start = performance.now();
  const { images } = await send(url, { ...options, body: asForm(image) });
  return { ...images[0], roundTrip: performance.now() - start };
}

// Fetches a JPEG of the image as the server decodes it.
export function preview(model, image, options) {
  return send(`page/preview/${encodeURIComponent(model.name)}`, { ...options, body: asForm(image), read: "blob" });
}

export function curlCommand(url, fileName) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const header = key ? ' -H "X-API-Key: $FUSEDET_API_KEY"' : "";
  return `curl${header} --data-binary ${quote(`@${fileName}`)} ${quote(url.href)}`;
}
