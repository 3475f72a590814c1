// Draws masks, keypoints and oriented boxes, in one SVG that has the image's own pixels as units.

const MIN_VISIBLE = 0.5;
// The limbs between COCO's 17 keypoints, as in vision/overlays.py.
const COCO_POINTS = 17;
const LIMBS = [
  [0, 1], [0, 2], [1, 3], [2, 4], [5, 6], [5, 7], [7, 9], [6, 8], [8, 10], [5, 11], [6, 12],
  [11, 12], [11, 13], [13, 15], [12, 14], [14, 16],
];

// Two opposite corners, or the four of an oriented box.
export function cornersOf(box) {
  const numbers = "x3" in box ? [1, 2, 3, 4] : [1, 2];
  return { x: numbers.map((n) => box[`x${n}`]), y: numbers.map((n) => box[`y${n}`]) };
}

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

const polygon = (kind, { x, y }) => shape("polygon", { class: kind, points: x.map((each, at) => `${each},${y[at]}`).join(" ") });

function skeleton({ x, y, visible }) {
  const isShown = (at) => !visible || visible[at] >= MIN_VISIBLE;
  const lines = (pairs) => pairs.filter((pair) => pair.every(isShown)).map(([a, b]) => `M${x[a]},${y[a]}L${x[b]},${y[b]}`).join("");
  // A line of no length shows as a dot, whose size on the screen does not depend on the image's.
  return [
    shape("path", { class: "limbs", d: lines(x.length === COCO_POINTS ? LIMBS : []) }),
    shape("path", { class: "joints", d: lines(x.map((_, at) => [at, at])) }),
  ];
}

function shapesOf({ box, segments, keypoints }) {
  if (segments) return [polygon("mask", segments)];
  if (keypoints) return skeleton(keypoints);
  return "x3" in box ? [polygon("corners", cornersOf(box))] : [];
}

// Returns a list that holds the SVG, or is empty if the results are plain boxes.
export function drawShapes(results, width, height, coloured) {
  const shapes = results.toReversed().flatMap((result) => shapesOf(result).map((each) => coloured(each, result)));
  if (!shapes.length) return [];
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" });
  svg.append(...shapes);
  return [svg];
}
