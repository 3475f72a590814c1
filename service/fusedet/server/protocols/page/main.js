// Sends the photo or the webcam's frames, one request at a time, and recovers from failures.

import * as api from "./api.js";
import { openCamera } from "./camera.js";
import { checkServer, server } from "./connection.js";
import { $, setText } from "./dom.js";
import { watchPhotos } from "./photos.js";
import { address, chosenModel, useModels, watchSettings } from "./settings.js";
import { watchStreams } from "./streams.js";
import * as view from "./view.js";

// These may mean that the server has stopped, or has come back changed.
const RESTART_CODES = ["unreachable", "not_ready", "backend_restarted", "unauthorized", "unknown_model", "unknown_class", "wrong_task"];
const TIMEOUT_CODES = ["timeout", "upload_timeout", "deadline_exceeded"];
const MAX_TRIES = 3;  // per photo, since the photo itself may be what makes the server fail
const SLOW_PHOTO_MS = 300, SLOW_FRAME_MS = 3000;  // A notice for quicker work would only flicker.
const FRAME_NAME = "webcam.jpg";

let photo = null, shownPhoto = null, camera = null;
let job = null, due = false, failures = 0;

const imageName = () => (camera ? FRAME_NAME : (photo?.name ?? "photo.jpg"));

// Runs the model again. Any changes made during a request lead to a single further request.
function refresh() {
  if (chosenModel()) setText("curl", api.curlCommand(address(), imageName()));
  due = true;
  failures = 0;
  work();
}

// Like refresh, but first cancels the request in flight, whose answer is out of date.
function restart() {
  job?.abort();
  view.clearResults();
  view.showError(null);
  refresh();
}

async function work() {
  if (job) return;
  while (server.ready && (camera || (due && photo))) {
    due = false;
    job = new AbortController();
    const { signal } = job;
    view.showWork(`Working on ${imageName()}…`, camera ? SLOW_FRAME_MS : SLOW_PHOTO_MS);
    await (camera ? runFrame : runPhoto)(signal).then(succeed, (problem) => signal.aborted || recover(problem, signal));
  }
  job = null;
  view.hideWork();
  if (camera || (due && photo)) view.clearResults(`${imageName()}: waiting for the server`);
}

async function runPhoto(signal) {
  const sent = photo, options = { signal, seconds: server.limits.seconds };
  const bytes = await sent.read(server.limits.bytes);
  if (sent !== shownPhoto) {
    await view.showImage(await api.preview(chosenModel(), bytes, options), sent.name, signal);
    shownPhoto = sent;
  }
  view.showResults(await api.run(address(), bytes, options), sent.name, chosenModel().task);
}

// A frame is a plain JPEG, which needs no preview. It is shown together with its boxes.
async function runFrame(signal) {
  const frame = await camera.frame();
  const found = await api.run(address(), frame, { signal, seconds: server.limits.seconds });
  await view.showImage(frame, FRAME_NAME, signal);
  view.showResults(found, FRAME_NAME, chosenModel().task);
  photo = shownPhoto = { name: FRAME_NAME, read: async () => frame };
  $("save").hidden = false;
}

function succeed() {
  failures = 0;
  view.hideWork();
  view.showError(null);
}

async function recover(problem, signal) {
  const { code, retryAfter } = problem, mayBeRestart = RESTART_CODES.includes(code);
  const isTransient = mayBeRestart || TIMEOUT_CODES.includes(code);
  if (mayBeRestart) await checkServer();
  if (signal.aborted) return;
  if (code === "overloaded" || (camera ? isTransient : mayBeRestart && ++failures < MAX_TRIES)) {
    due = true;
    view.showWork(code === "overloaded" ? "The server is busy. Trying again…" : "Trying again…");
    if (server.ready) await new Promise((done) => setTimeout(done, retryAfter * 1000));
    return;
  }
  const message = `${imageName()}: ${problem.message}`;
  if (camera) stop();
  view.clearResults();
  view.showError(message, isTransient);
}

function stop() {
  job?.abort();
  due = false;
  camera?.close();
  camera = null;
  $("webcam").textContent = "Use the webcam";
  $("status").ariaLive = "polite";
  view.hideWork();
}

// Switches to a photo, or to the webcam if the photo is null.
function useSource(newPhoto, newCamera = null) {
  stop();
  [photo, shownPhoto, camera] = [newPhoto, null, newCamera];
  view.hideImage();
  restart();
}

async function toggleCamera() {
  if (camera) {
    stop();
    return photo ? refresh() : restart();  // The last frame stays, as a photo.
  }
  try {
    useSource(null, await openCamera());
  } catch (problem) {
    return view.showError(problem.message);
  }
  $("photos").hidden = true;
  $("webcam").textContent = "Stop the webcam";
  $("status").ariaLive = "off";  // or a screen reader would announce every frame
}

async function copyCommand() {
  getSelection().selectAllChildren($("curl"));
  try {
    await navigator.clipboard.writeText($("curl").textContent);
  } catch {
    document.execCommand("copy");  // Plain HTTP has no other way.
  }
  $("copy").textContent = "Copied";
  setTimeout(() => ($("copy").textContent = "Copy"), 1500);
}

$("webcam").onclick = toggleCamera;
$("copy").onclick = copyCommand;
$("retry").onclick = restart;
$("cancel").onclick = () => {
  const name = imageName();
  stop();
  view.clearResults();
  view.showError(`${name}: The request was cancelled.`, Boolean(photo));
};
watchPhotos({ onPhoto: useSource, onError: view.showError });
watchSettings({ onModel: restart, onParameter: refresh });
server.onReady = () => {
  watchStreams();
  if (useModels(server.models)) return restart();
  setText("curl", api.curlCommand(address(), imageName()));  // The key may be new.
  work();
};
checkServer();
