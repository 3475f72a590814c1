// Draws boxes over the picture, with labels that cover no other label.

import { $, element } from "./dom.js";

let labels = [];  // the best first, each with its box's corners as fractions of the picture

export const scoreOf = (result) => result.confidence.toFixed(2);

export function coloured(made, result) {
  // As class_colour in vision/drawing.py.
  made.style.setProperty("--colour", `hsl(${(result.class * 137.5 + 100) % 360} 95% 70%)`);
  return made;
}

export function drawBoxes(results, [height, width] = []) {
  const percent = (fraction) => `${100 * fraction}%`;
  labels = results.map((result) => {
    const text = `${result.name} ${scoreOf(result)}`;
    const x1 = result.box.x1 / width, y1 = result.box.y1 / height, x2 = result.box.x2 / width, y2 = result.box.y2 / height;
    const box = coloured(element("div", { className: "box", title: text }), result);
    Object.assign(box.style, { left: percent(x1), top: percent(y1), width: percent(x2 - x1), height: percent(y2 - y1) });
    return { box, tag: coloured(element("div", { className: "tag" }, text), result), x1, y1, x2, y2 };
  });
  // Small boxes lie on top, so that the pointer can reach each.
  const area = ({ x1, y1, x2, y2 }) => (x2 - x1) * (y2 - y1);
  const boxes = labels.toSorted((a, b) => area(b) - area(a)).map(({ box }) => box);
  $("boxes").replaceChildren(...boxes, ...labels.map(({ tag }) => tag));
  placeLabels();
}

// Each takes the first free place at a corner of its box. One that finds none is not shown.
function placeLabels() {
  const { width, height } = $("boxes").getBoundingClientRect();
  const sizes = labels.map(({ tag }) => tag.getBoundingClientRect()), taken = [];
  const within = (value, most) => Math.max(0, Math.min(value, most));
  labels.forEach(({ tag, x1, y1, x2, y2 }, index) => {
    const { width: w, height: h } = sizes[index];
    const lefts = [x1 * width, x2 * width - w].map((x) => within(x, width - w));
    const tops = [y1 * height - h, y1 * height, y2 * height - h, y2 * height].map((y) => within(y, height - h));
    const isFree = ({ x, y }) => taken.every((its) => x >= its.right || x + w <= its.x || y >= its.bottom || y + h <= its.y);
    const place = tops.flatMap((y) => lefts.map((x) => new DOMRect(x, y, w, h))).find(isFree);
    tag.style.visibility = place ? "visible" : "hidden";
    if (!place) return;
    tag.style.translate = `${place.x}px ${place.y}px`;
    taken.push(place);
  });
}

new ResizeObserver(placeLabels).observe($("boxes"));
