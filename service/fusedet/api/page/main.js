import * as api from "./api.js";
import { openCamera } from "./camera.js";
import { $, clearResults, element, hidePicture, showError, showPicture, showResults } from "./view.js";

let models = [];
let picture = null, shownPicture = null, camera = null;
let running = false, changed = false;

const chosenModel = () => models[$("model").selectedIndex];
const chosenClasses = () => [...$("classes").querySelectorAll(":checked")].map((box) => box.value);

async function connect() {
  try {
    const served = await api.listModels();
    const runtime = served.backend === "tensorrt" ? "TensorRT" : "CPU, ONNX Runtime";
    $("backend").textContent = `${runtime} ${served.runtimeVersion} on ${served.device}`;
    $("key-form").hidden = true;
    const first = (task) => served.models.filter((model) => model.task === task);
    models = [...first("detect"), ...first("classify")];
    $("model").replaceChildren(...models.map((model) => element("option", {}, model.name)));
    showError(models.length ? null : "No model here takes pictures. Send tensors to /v2/models/NAME/infer.");
    if (models.length) chooseModel();
  } catch (problem) {
    if (problem.code === "unauthorized") return askForKey();
    $("backend").textContent = problem.code === "not_ready" ? "The models are loading…" : "Not connected";
    showError(problem.code === "not_ready" ? null : problem.message);
    setTimeout(connect, 1000);
  }
}

function askForKey() {
  $("backend").textContent = "Not connected";
  showError($("key").value ? "That API key is not right. Try another." : null);
  $("key-form").hidden = false;
  $("key").select();
  $("key").focus();
}

function chooseModel() {
  const { task, classes, unusedClasses, defaults } = chosenModel();
  const used = classes.filter((_, id) => !unusedClasses.includes(id));
  $("detector").hidden = task !== "detect";
  $("conf").value = defaults.conf;
  $("iou").value = defaults.iou;
  const preset = (defaults.classes ?? []).map((each) => (classes.includes(each) ? each : classes[each]));
  const choices = [...new Set(task === "detect" ? used : [])].sort().map((name) => {
    const box = element("input", { type: "checkbox", value: name, checked: preset.includes(name) });
    return element("label", { className: "choice" }, box, name);
  });
  $("classes").replaceChildren(...choices);
  $("class-search").value = "";
  refresh();
}

function address() {
  const model = chosenModel();
  if (model.task !== "detect") return api.addressOf(model, []);
  const classes = chosenClasses();
  return api.addressOf(model, [
    ["conf", $("conf").value],
    ["iou", $("iou").value],
    // An empty value sets aside the model's own choice of classes.
    ...(classes.length || !model.defaults.classes ? classes : [""]).map((name) => ["classes", name]),
    ...($("tile").checked ? [["tile", "true"]] : []),
  ]);
}

// One request at a time: changes made meanwhile lead to one more.
async function refresh() {
  if (!models.length) return;
  for (const id of ["conf", "iou"]) $(`${id}-value`).textContent = Number($(id).value).toFixed(2);
  $("class-summary").textContent = `Classes: ${chosenClasses().join(", ") || "any"}`;
  $("curl").textContent = api.curlCommand(address(), picture?.name ?? "photo.jpg");
  changed = true;
  if (running) return;
  running = true;
  while (camera || (changed && picture)) {
    changed = false;
    await runOnce().catch(fail);
  }
  running = false;
}

async function runOnce() {
  if (camera) {
    const source = camera, frame = await source.frame();
    if (camera === source) picture = frame;
  }
  const sent = picture, { task } = chosenModel();
  if (!sent) return;
  const found = await api.run(address(), sent);
  if (sent !== shownPicture) await display(sent);
  showResults(found, sent.name, task);
  showError(null);
}

async function display(file) {
  const detector = models.find((model) => model.task === "detect");
  const converted = async () => detector && showPicture(await api.asJpeg(detector, file), file.name);
  if (!(await showPicture(file, file.name)) && !(await converted())) hidePicture();
  shownPicture = file;
}

function fail(problem) {
  stopCamera();
  clearResults();
  if (picture !== shownPicture) {
    hidePicture();
    shownPicture = null;
  }
  if (problem.code === "unauthorized") askForKey();
  else showError(problem.message);
}

function take(file) {
  if (!file) return showError("That is not a file. Save the photo first, or copy the image itself.");
  stopCamera();
  picture = file;
  $("status").textContent = `${file.name}: ${models.length ? "working…" : "waiting for the server"}`;
  refresh();
}

function stopCamera() {
  camera?.close();
  camera = null;
  $("webcam").textContent = "Use the webcam";
  $("status").ariaLive = "polite";
}

async function toggleCamera() {
  if (camera) return stopCamera();
  try {
    const opened = await openCamera();
    camera?.close();
    camera = opened;
  } catch (problem) {
    return showError(problem.message);
  }
  $("webcam").textContent = "Stop the webcam";
  $("status").ariaLive = "off";  // or a screen reader would announce every frame
  refresh();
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

$("key-form").onsubmit = (event) => {
  event.preventDefault();
  api.useKey($("key").value);
  connect().then(() => $("key-form").hidden && $("pick").focus());
};
$("pick").onclick = () => $("file").click();
$("file").onchange = () => {
  if ($("file").files.length) take($("file").files[0]);
  $("file").value = "";
};
$("webcam").onclick = toggleCamera;
$("copy").onclick = copyCommand;
$("model").onchange = chooseModel;
for (const id of ["conf", "iou", "tile", "classes"]) $(id).oninput = refresh;
$("class-search").oninput = () => {
  const wanted = $("class-search").value.trim().toLowerCase();
  for (const choice of $("classes").children) choice.hidden = !choice.textContent.toLowerCase().includes(wanted);
};
$("class-reset").onclick = () => {
  for (const box of $("classes").querySelectorAll(":checked")) box.checked = false;
  refresh();
};
document.onpaste = ({ clipboardData }) => {
  if (clipboardData.files.length) take(clipboardData.files[0]);
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  take(event.dataTransfer.files[0]);
};
connect();
