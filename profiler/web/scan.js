// Zooming, panning and pointing in the picture of offset against time.

import { box, find, keepDrawn, legendItems, note, withTip } from "./dom.js";
import { bytes, nanos } from "./format.js";
import { geometry, LAYERS, layerBands, paintScan } from "./scan-paint.js";

/** @typedef {import("./scan-paint.js").Scan} Scan */

const MOST_ZOOM = 256;

/** `range` scaled around `centre` and moved by `shift`, kept inside 0 to `whole`.
 * @param {[number, number]} range @param {number} whole @param {number} scale @param {number} centre
 * @returns {[number, number]} */
function moved([low, high], whole, scale, centre, shift = 0) {
  const length = Math.max(whole / MOST_ZOOM, Math.min(whole, (high - low) * scale));
  const start = centre - ((centre - low) / (high - low)) * length + shift;
  const kept = Math.max(0, Math.min(whole - length, start));
  return [kept, kept + length];
}

/** @param {Scan} scan @param {number} ns @param {number} byte */
function describePlace(scan, ns, byte) {
  if (ns < 0 || ns > scan.durationNs || byte < 0 || byte > scan.totalBytes) return "";
  const tensor = scan.tensors.find(([, start, size]) => start <= byte && byte < start + size);
  const span = scan.spans.find(([, start, length]) => start <= ns && ns <= start + length);
  const [path, start] = scan.files.findLast((file) => file[1] <= byte) ?? ["", 0];
  const what = tensor ? `${tensor[0]} (${bytes(tensor[2])})` : "no tensor";
  return `${what}\n${path.split("/").at(-1)} at ${bytes(byte - start)}\n${span?.[0] ?? ""} at ${nanos(ns)}`;
}

/** @param {Scan} scan */
export function showScan(scan) {
  const canvas = find("scan", HTMLCanvasElement);
  if (!scan.totalBytes || !scan.durationNs)
    return note(canvas.parentElement ?? canvas, "No model file was seen.");
  box("scan-legend").append(...legendItems(LAYERS.toReversed()));
  const bands = layerBands(scan);
  const isEmpty = scan.picture.strokes.every((strokes) => strokes.length === 0);
  /** @type {import("./scan-paint.js").View} */
  const view = { time: [0, scan.durationNs], offset: [0, scan.totalBytes] };
  const draw = () => {
    paintScan(canvas, scan, bands, view);
    const shown = `${view.time.map(nanos).join(" to ")}, ${view.offset.map(bytes).join(" to ")}.`;
    const hint = isEmpty
      ? "The trace shows no load, eviction or fault."
      : "Scroll or double-click to zoom, with Shift in time alone; drag to move.";
    box("scan-view").textContent = `${shown} ${hint}`;
  };
  /** @param {number} scale @param {MouseEvent} [at] */
  const zoom = (scale, at) => {
    const { timeAt, offsetAt, left, top, width, height } = geometry(canvas, view);
    view.time = moved(view.time, scan.durationNs, scale, timeAt(at?.offsetX ?? left + width / 2));
    if (!at?.shiftKey)
      view.offset = moved(
        view.offset,
        scan.totalBytes,
        scale,
        offsetAt(at?.offsetY ?? top + height / 2),
      );
    draw();
  };

  canvas.addEventListener(
    "wheel",
    (event) => {
      const delta = event.deltaY || event.deltaX;
      // With nothing left to zoom out of, the page scrolls on.
      if (
        delta > 0 &&
        view.time[1] - view.time[0] >= scan.durationNs &&
        view.offset[1] - view.offset[0] >= scan.totalBytes
      )
        return;
      event.preventDefault();
      zoom(2 ** (Math.max(-200, Math.min(200, delta)) / 250), event);
    },
    { passive: false },
  );
  canvas.addEventListener("dblclick", (event) => zoom(0.5, event));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons !== 1) return;
    const { timeAt, offsetAt } = geometry(canvas, view);
    view.time = moved(view.time, scan.durationNs, 1, 0, timeAt(0) - timeAt(event.movementX));
    view.offset = moved(
      view.offset,
      scan.totalBytes,
      1,
      0,
      offsetAt(0) - offsetAt(event.movementY),
    );
    draw();
  });
  withTip(canvas, (event) => {
    const { timeAt, offsetAt } = geometry(canvas, view);
    return describePlace(scan, timeAt(event.offsetX), offsetAt(event.offsetY));
  });
  box("zoom-in").addEventListener("click", () => zoom(0.5));
  box("zoom-out").addEventListener("click", () => zoom(2));
  box("zoom-reset").addEventListener("click", () => zoom(MOST_ZOOM));
  addEventListener("theme", draw);
  keepDrawn(canvas, draw);
}
