// Draws boxes over the image, with labels that do not overlap.

import { $, element } from "./dom.js";
import { cornersOf, drawShapes } from "./shapes.js";

let labels = [];  // the best first, each with its box's corners as fractions of the image

export const scoreOf = (result) => result.confidence.toFixed(2);

export function coloured(node, result) {
  // The same formula as class_colour in vision/drawing.py.
  node.style.setProperty("--colour", `hsl(${(result.class * 137.5 + 100) % 360} 95% 70%)`);
  return node;
}

export function drawBoxes(results, [height, width] = []) {
  const percent = (fraction) => `${100 * fraction}%`;
  labels = results.map((result) => {
    const text = `${result.name} ${scoreOf(result)}`;
    const { x, y } = cornersOf(result.box);
    const x1 = Math.min(...x) / width, y1 = Math.min(...y) / height, x2 = Math.max(...x) / width, y2 = Math.max(...y) / height;
    const box = coloured(element("div", { className: x.length > 2 ? "box oriented" : "box", title: text }), result);
    Object.assign(box.style, { left: percent(x1), top: percent(y1), width: percent(x2 - x1), height: percent(y2 - y1) });
    return { box, tag: coloured(element("div", { className: "tag" }, text), result), x1, y1, x2, y2 };
  });
  // Small boxes lie on top, so that the pointer can reach each.
  const area = ({ x1, y1, x2, y2 }) => (x2 - x1) * (y2 - y1);
  const boxes = labels.toSorted((a, b) => area(b) - area(a)).map(({ box }) => box);
  $("boxes").replaceChildren(...drawShapes(results, width, height, coloured), ...boxes, ...labels.map(({ tag }) => tag));
  placeLabels();
}

// Puts each label at the first free corner of its box, or hides it if no corner is free.
function placeLabels() {
  const { width, height } = $("boxes").getBoundingClientRect();
  const sizes = labels.map(({ tag }) => tag.getBoundingClientRect()), taken = [];
  const clamp = (value, max) => Math.max(0, Math.min(value, max));
  labels.forEach(({ tag, x1, y1, x2, y2 }, index) => {
    const { width: w, height: h } = sizes[index];
    const lefts = [x1 * width, x2 * width - w].map((x) => clamp(x, width - w));
    const tops = [y1 * height - h, y1 * height, y2 * height - h, y2 * height].map((y) => clamp(y, height - h));
    const isFree = ({ x, y }) => taken.every((other) => x >= other.right || x + w <= other.x || y >= other.bottom || y + h <= other.y);
    const place = tops.flatMap((y) => lefts.map((x) => new DOMRect(x, y, w, h))).find(isFree);
    tag.style.visibility = place ? "visible" : "hidden";
    if (!place) return;
    tag.style.translate = `${place.x}px ${place.y}px`;
    taken.push(place);
  });
}

new ResizeObserver(placeLabels).observe($("boxes"));
