// Shows the image, its results, and what is going on or has gone wrong.

import { findsObjects } from "./api.js";
import { coloured, drawBoxes, scoreOf } from "./boxes.js";
import { $, element, setText } from "./dom.js";

let outage = null, error = null, canRetry = false, workTimer;

function showAlert() {
  setText("error", outage ?? error ?? "");
  $("alert").hidden = !(outage ?? error);
  $("retry").hidden = Boolean(outage) || !canRetry;
}

// Shows a problem with the server, which hides any other error while it lasts.
export function showOutage(message) {
  outage = message;
  showAlert();
}

export function showError(message, retry = false) {
  [error, canRetry] = [message, retry];
  showAlert();
}

export function showWork(message, afterMs = 0) {
  setText("work-text", message);
  clearTimeout(workTimer);
  workTimer = setTimeout(() => ($("work").hidden = false), afterMs);
}

export function hideWork() {
  clearTimeout(workTimer);
  $("work").hidden = true;
}

export async function showImage(jpeg, name, signal) {
  const photo = element("img", { id: "photo", alt: name, draggable: false, src: URL.createObjectURL(jpeg) });
  try {
    await photo.decode();
    signal.throwIfAborted();
  } catch (problem) {
    URL.revokeObjectURL(photo.src);
    throw problem;
  }
  URL.revokeObjectURL($("photo").src);
  $("save").href = photo.src;
  $("photo").replaceWith(photo);
  $("frame").style.setProperty("--aspect", photo.naturalWidth / photo.naturalHeight);
  $("frame").hidden = false;
  $("hint").hidden = true;
}

export function hideImage() {
  $("frame").hidden = $("save").hidden = true;
  $("hint").hidden = false;
}

export function clearResults(status = "") {
  for (const id of ["results", "timings"]) $(id).replaceChildren();
  drawBoxes([]);
  setText("status", status);
  $("found").hidden = true;
}

export function showResults({ shape, results, speed, roundTrip }, name, task) {
  const rows = results.map((each) =>
    coloured(element("li", {}, element("span", {}, each.name), element("span", {}, scoreOf(each))), each));
  $("results").replaceChildren(...rows);
  $("found").hidden = !results.length;
  drawBoxes(findsObjects(task) ? results : [], shape);
  const count = results.length;
  const objects = count ? `${count} ${count > 1 ? "objects" : "object"}` : "nothing found; try a lower confidence";
  setText("status", `${name}: ${findsObjects(task) ? objects : results[0].name}`);
  const times = [...Object.entries(speed), ["round trip", roundTrip]];
  $("timings").textContent = times.map(([stage, ms]) => `${stage} ${ms.toFixed(1)}\u00a0ms`).join(" · ");
}
