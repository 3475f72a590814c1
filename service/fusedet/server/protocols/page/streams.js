// Shows the server's cameras, by asking for snapshots of those that are in view.

import * as api from "./api.js";
import { $, element } from "./dom.js";

const LIST_MS = 1000, ROUND_MS = 100;
const tiles = new Map();
let isWatching = false;

const pause = (ms) => new Promise((done) => setTimeout(done, ms));

// It stops at the first failure, and the next check of the server starts it again.
export async function watchStreams() {
  if (isWatching) return;
  isWatching = true;
  try {
    while (!document.hidden && showStates((await api.listStreams()).streams)) {
      for (const until = performance.now() + LIST_MS; performance.now() < until; ) {
        await Promise.all([showSnapshots(), pause(ROUND_MS)]);
      }
    }
  } catch (problem) {
    if (!(problem instanceof api.ApiError)) throw problem;
    for (const tile of tiles.values()) update(tile, false, "Not connected");
  } finally {
    isWatching = false;
  }
}

// Returns whether there is any stream.
function showStates(streams) {
  const names = new Set(streams.map(({ name }) => name));
  for (const [name, tile] of tiles) {
    if (names.has(name)) continue;
    update(tile, false, "");
    tile.figure.remove();
    tiles.delete(name);
  }
  for (const stream of streams) {
    if (!tiles.has(stream.name)) tiles.set(stream.name, addTile(stream.name));
    update(tiles.get(stream.name), ["live", "ended"].includes(stream.state), describe(stream));
  }
  $("streams").hidden = !streams.length;
  return streams.length > 0;
}

function describe({ state, fps, dropped, error, shard }) {
  if (state === "live") return `${fps} frames a second, ${dropped} dropped`;
  if (state === "elsewhere") return `On shard ${shard}`;
  return error ?? state[0].toUpperCase() + state.slice(1);
}

function addTile(name) {
  const image = element("img", { alt: `Camera ${name}`, hidden: true, draggable: false }), state = element("span", {});
  const figure = element("figure", {}, element("div", {}, image), element("figcaption", {}, element("b", {}, name), state));
  $("stream-list").append(figure);
  return { figure, image, state };
}

function update(tile, hasPicture, text) {
  tile.hasPicture = hasPicture;
  if (tile.state.textContent !== text) tile.state.textContent = text;
  if (!hasPicture) showPicture(tile, null);
}

function showPicture({ image }, jpeg) {
  URL.revokeObjectURL(image.src);
  if (jpeg) image.src = URL.createObjectURL(jpeg);
  image.hidden = !jpeg;
}

// One at a time, since a browser opens only six connections and the photos need one too.
async function showSnapshots() {
  for (const [name, tile] of tiles) {
    const { top, bottom, width } = tile.figure.getBoundingClientRect();
    if (!tile.hasPicture || bottom < 0 || top > innerHeight) continue;
    const jpeg = await api.snapshot(name, Math.max(16, Math.round(width * devicePixelRatio))).catch((problem) => {
      if (!["no_frame", "overloaded"].includes(problem.code)) throw problem;
    });
    showPicture(tile, jpeg);
  }
}
