// The model and its parameters. Values that the user has set are kept when the model changes, and
// the others follow each model's defaults.

import { addressOf, findsObjects } from "./api.js";
import { $, element } from "./dom.js";

let models = [], chosenName = null, chosen = {};

export const chosenModel = () => models[$("model").selectedIndex];
const valueOf = (id) => chosen[id] ?? chosenModel().defaults[id];
const classBoxes = () => [...$("classes").querySelectorAll("input")];
const shownClassBoxes = () => classBoxes().filter((box) => !box.parentElement.hidden);
const tickedClasses = () => classBoxes().filter((box) => box.checked).map((box) => box.value);

// Shows the served models. Returns false if they have not changed.
export function useModels(served) {
  if (JSON.stringify(served) === JSON.stringify(models)) return false;
  models = served;
  $("model").replaceChildren(...models.map(({ name }) => element("option", { selected: name === chosenName }, name)));
  showModel();
  return true;
}

export function address() {
  const model = chosenModel(), classes = tickedClasses();
  if (!findsObjects(model.task)) return addressOf(model, []);
  return addressOf(model, [
    ["conf", valueOf("conf")],
    ["iou", valueOf("iou")],
    // An empty value overrides the model's default classes.
    ...(classes.length || !model.defaults.classes ? classes : [""]).map((name) => ["classes", name]),
    ...($("tile").checked ? [["tile", "true"]] : []),
  ]);
}

function showModel() {
  const { task, classes, unusedClasses, defaults } = chosenModel();
  $("detector").hidden = !findsObjects(task);
  for (const id of ["conf", "iou"]) $(id).value = valueOf(id);
  const used = findsObjects(task) ? classes.filter((_, id) => !unusedClasses.includes(id)) : [];
  const wanted = chosen.classes ?? (defaults.classes ?? []).map((each) => (classes.includes(each) ? each : classes[each]));
  const choices = [...new Set(used)].sort().map((name) => {
    const box = element("input", { type: "checkbox", value: name, checked: wanted.includes(name) });
    return element("label", { className: "choice" }, box, name);
  });
  $("classes").replaceChildren(...choices);
  $("class-search").value = "";
  filterClasses();
  showValues();
}

function showValues() {
  for (const id of ["conf", "iou"]) {
    $(`${id}-value`).textContent = valueOf(id).toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 6 });
  }
  $("class-summary").textContent = `Classes: ${tickedClasses().join(", ") || "any"}`;
}

function filterClasses() {
  const wanted = $("class-search").value.trim().toLowerCase();
  for (const choice of $("classes").children) choice.hidden = !choice.textContent.toLowerCase().includes(wanted);
  setTabStop(shownClassBoxes()[0]);
}

// The whole list is one stop for Tab, and the arrow keys move within it.
function setTabStop(stop) {
  for (const box of classBoxes()) box.tabIndex = box === stop ? 0 : -1;
}

function moveAmongClasses(event) {
  const boxes = shownClassBoxes(), at = boxes.indexOf(event.target);
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: boxes.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  boxes[to]?.focus();
}

export function watchSettings({ onModel, onParameter }) {
  const setting = (change) => () => {
    if (!models.length) return;
    change();
    showValues();
    onParameter();
  };
  $("model").onchange = () => {
    chosenName = chosenModel().name;
    showModel();
    onModel();
  };
  for (const id of ["conf", "iou"]) $(id).oninput = setting(() => (chosen[id] = $(id).valueAsNumber));
  $("tile").oninput = onParameter;
  $("classes").oninput = setting(() => (chosen.classes = tickedClasses()));
  $("class-reset").onclick = setting(() => {
    chosen.classes = [];
    for (const box of classBoxes()) box.checked = false;
  });
  $("defaults").onclick = setting(() => {
    chosen = {};
    $("tile").checked = false;
    showModel();
  });
  $("class-search").oninput = filterClasses;
  $("classes").onkeydown = moveAmongClasses;
  $("classes").addEventListener("focusin", ({ target }) => setTabStop(target));
}
