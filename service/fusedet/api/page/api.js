// The server's routes. Addresses are relative, so that the page works behind a path prefix.

export class Problem extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

let key = "";

export function useKey(text) {
  key = text.trim();
}

async function send(url, body) {
  // A header takes bytes, so a key's other letters go as UTF-8.
  const headers = key ? { "X-API-Key": String.fromCharCode(...new TextEncoder().encode(key)) } : {};
  let reply;
  try {
    reply = await fetch(url, { method: body ? "POST" : "GET", headers, body });
  } catch {
    throw new Problem("The server cannot be reached. Check that it is running, and try again.", "unreachable");
  }
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  throw new Problem(error?.message ?? `The server answered with the status ${reply.status}.`, error?.code);
}

export async function listModels() {
  return (await send("v1/models")).json();
}

export function addressOf(model, parameters) {
  const url = new URL(`v1/models/${encodeURIComponent(model.name)}/${model.task}`, location.href);
  url.search = new URLSearchParams(parameters);
  return url;
}

export async function run(url, picture) {
  const start = performance.now();
  const { images } = await (await send(url, picture)).json();
  return { ...images[0], roundTrip: performance.now() - start };
}

// For formats that the server reads and this browser does not: the picture with no box on it.
export async function asJpeg(detector, picture) {
  return (await send(addressOf(detector, { conf: 1, format: "jpeg" }), picture)).blob();
}

export function curlCommand(url, fileName) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const header = key ? ' -H "X-API-Key: $FUSEDET_API_KEY"' : "";
  return `curl${header} --data-binary ${quote(`@${fileName}`)} ${quote(url.href)}`;
}
