// Keeps track of the server, which may stop, and come back with other models or another key.

import * as api from "./api.js";
import { $, setText } from "./dom.js";
import { askForKey } from "./key.js";
import { showOutage } from "./view.js";

const CHECK_MS = 5000, RETRY_MS = 1000;

// `models` are those that take images. `onReady` is called after each check that finds some.
export const server = { ready: false, models: [], limits: null, onReady() {} };
let timer, latest;

export async function checkServer() {
  clearTimeout(timer);
  const check = (latest = api.listModels().then(async (served) => [served, await api.readLimits()]));
  const outcome = await check.catch((problem) => problem);
  if (check !== latest) return;
  if (outcome instanceof Error) lost(outcome);
  else found(...outcome);
}

function checkLater(ms) {
  timer = setTimeout(() => (document.hidden ? checkLater(RETRY_MS) : checkServer()), ms);
}

function found(served, limits) {
  const withTask = (task) => served.models.filter((model) => api.routeOf(model.task) === task);
  const models = [...withTask("detect"), ...withTask("classify")];
  Object.assign(server, { ready: models.length > 0, models, limits });
  const runtime = served.backend === "tensorrt" ? "TensorRT" : "CPU, ONNX Runtime";
  setText("backend", `${runtime} ${served.runtimeVersion} on ${served.device}`);
  showOutage(server.ready ? null : "No model here takes images. Send tensors to /v2/models/NAME/infer.");
  if (!$("key-form").hidden) $("pick").focus();
  $("key-form").hidden = true;
  checkLater(CHECK_MS);
  if (server.ready) server.onReady();
}

function lost({ code, message }) {
  server.ready = false;
  setText("backend", code === "not_ready" ? "The models are loading…" : "Not connected");
  showOutage(["not_ready", "unauthorized"].includes(code) ? null : `${message} This page keeps trying.`);
  // Checks stop until there is a new key, since the server logs each refusal.
  if (code === "unauthorized") askForKey().then(checkServer);
  else checkLater(RETRY_MS);
}
