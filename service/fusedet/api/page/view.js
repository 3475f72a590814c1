// Shows results. Names are only ever set as text.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function coloured(made, result) {
  // As class_colour in vision/drawing.py.
  made.style.setProperty("--colour", `hsl(${(result.class * 137.5 + 100) % 360} 95% 70%)`);
  return made;
}

export function showError(message) {
  $("error").textContent = message ?? "";
  $("error").hidden = !message;
}

// False if this browser cannot decode it.
export async function showPicture(blob, name) {
  const probe = element("img", { src: URL.createObjectURL(blob) });
  if (!(await probe.decode().then(() => true, () => false))) {
    URL.revokeObjectURL(probe.src);
    return false;
  }
  URL.revokeObjectURL($("photo").src);
  $("photo").replaceWith(Object.assign(probe, { id: "photo", alt: name }));
  $("frame").style.setProperty("--aspect", probe.naturalWidth / probe.naturalHeight);
  $("frame").hidden = false;
  $("hint").hidden = true;
  return true;
}

export function hidePicture() {
  $("frame").hidden = true;
  $("hint").hidden = false;
}

export function clearResults() {
  for (const id of ["boxes", "results", "status", "timings"]) $(id).replaceChildren();
  $("found").hidden = true;
}

export function showResults({ shape, results, speed, roundTrip }, name, task) {
  const score = (result) => result.confidence.toFixed(2);
  const rows = results.map((each) =>
    coloured(element("li", {}, element("span", {}, each.name), element("span", {}, score(each))), each));
  $("results").replaceChildren(...rows);
  $("found").hidden = !results.length;
  drawBoxes(task === "detect" ? results.toReversed() : [], shape, score);
  const count = results.length;
  const objects = count ? `${count} ${count > 1 ? "objects" : "object"}` : "nothing found; try a lower confidence";
  $("status").textContent = `${name}: ${task === "detect" ? objects : results[0].name}`;
  const times = [...Object.entries(speed), ["round trip", roundTrip]];
  $("timings").textContent = times.map(([stage, ms]) => `${stage} ${ms.toFixed(1)}\u00a0ms`).join(" · ");
}

function drawBoxes(results, [height, width], score) {
  const across = (x) => `${(100 * x) / width}%`;
  const down = (y) => `${(100 * y) / height}%`;
  const boxes = [], tags = [];
  for (const result of results) {
    const { x1, y1, x2, y2 } = result.box;
    const box = coloured(element("div", { className: "box" }), result);
    Object.assign(box.style, { left: across(x1), top: down(y1), width: across(x2 - x1), height: down(y2 - y1) });
    const tag = coloured(element("div", { className: "tag" }, `${result.name} ${score(result)}`), result);
    // Above its box, and towards the middle, so that it stays on the picture.
    tag.style.top = `max(0px, ${down(y1)} - 1.25rem)`;
    if (x1 < width * 0.6) tag.style.left = across(x1);
    else tag.style.right = across(width - x2);
    boxes.push(box);
    tags.push(tag);
  }
  $("boxes").replaceChildren(...boxes, ...tags);
}
