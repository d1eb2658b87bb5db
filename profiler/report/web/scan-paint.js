// Paints file offset against time.

import { bytes, labelledTicks, nanos } from "./format.js";

/**
 * @typedef {object} Scan
 * @property {number} durationNs
 * @property {number} totalBytes
 * @property {[label: string, start: number][]} files
 * @property {[phase: string, startNs: number, durationNs: number][]} spans
 * @property {[name: string, start: number, size: number, layer: number | null][]} tensors
 * @property {[startNs: number, durationNs: number, name: string][]} markedSteps
 * @property {boolean} showsUse
 * @property {boolean} hasSamples
 * @property {{ columns: number, rows: number, strokes: number[][] }} picture
 *
 * @typedef {import("./scan-view.js").ScanView} View
 */

/** @type {[name: string, color: string][]} In the order of the picture's strokes. */
export const LAYERS = [
  ["used from the cache", "green"],
  ["evicted", "grey"],
  ["loaded", "blue"],
  ["re-read", "red"],
];
const MARGINS = { left: 64, top: 20, bottom: 22 };
/** The labels at the right take this share of the width, up to so many pixels. */
const LABELS = { share: 0.2, most: 130 };
/** Steps that are closer than this many pixels are not marked. */
const STEP_PIXELS = 5;

/** The plot's place in the canvas, and the scales between it and the data.
 * @param {HTMLCanvasElement} canvas @param {View} view */
export function geometry(canvas, { time, offset }) {
  const { left, top } = MARGINS;
  const right = Math.min(LABELS.most, LABELS.share * canvas.clientWidth);
  const [width, height] = [
    canvas.clientWidth - left - right,
    canvas.clientHeight - top - MARGINS.bottom,
  ];
  const [perNs, perByte] = [width / (time[1] - time[0]), height / (offset[1] - offset[0])];
  return {
    left,
    right,
    top,
    width,
    height,
    x: (/** @type {number} */ ns) => left + (ns - time[0]) * perNs,
    y: (/** @type {number} */ byte) => top + height - (byte - offset[0]) * perByte,
    timeAt: (/** @type {number} */ x) => time[0] + (x - left) / perNs,
    offsetAt: (/** @type {number} */ y) => offset[0] + (top + height - y) / perByte,
  };
}

/** Neighbouring tensors of one layer, as its name and its first and last byte.
 * @param {Scan} scan */
export function layerBands(scan) {
  /** @type {[string, number, number][]} */
  const bands = [];
  for (const [name, start, size, layer] of scan.tensors.toSorted((a, b) => a[1] - b[1])) {
    const [label, last] = [
      layer === null ? name.replace(/\.(weight|bias|\d+)$/, "") : `L${layer}`,
      bands.at(-1),
    ];
    if (last?.[0] === label) last[2] = start + size;
    else bands.push([label, start, start + size]);
  }
  return bands;
}

/** A canvas does not resolve the theme's colours by itself.
 * @param {HTMLElement} element @param {string} name */
export function themeColor(element, name) {
  element.style.color = `var(--${name})`;
  return getComputedStyle(element).color;
}

/** Keeps the end, where names differ.
 * @param {CanvasRenderingContext2D} pen @param {string} text @param {number} pixels */
function fitted(pen, text, pixels) {
  let rest = text;
  while (rest && pen.measureText(rest === text ? rest : `…${rest}`).width > pixels)
    rest = rest.slice(1);
  return rest === text ? text : `…${rest}`;
}

/** @param {HTMLCanvasElement} canvas @param {Scan} scan @param {[string, number, number][]} bands @param {View} view */
export function paintScan(canvas, scan, bands, view) {
  [canvas.width, canvas.height] = [
    canvas.clientWidth * devicePixelRatio,
    canvas.clientHeight * devicePixelRatio,
  ];
  const pen = canvas.getContext("2d");
  if (!pen) return;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  const { left, right, top, width, height, x, y } = geometry(canvas, view);
  const use = (/** @type {string} */ color) =>
    Object.assign(pen, { fillStyle: themeColor(canvas, color) });

  pen.save();
  pen.beginPath();
  pen.rect(left, top, width, height);
  pen.clip();
  use("band");
  const spans = scan.spans.toSorted((a, b) => a[1] - b[1]);
  for (const [, start, length] of spans.filter((_, index) => index % 2 === 0))
    pen.fillRect(x(start), top, x(start + length) - x(start), height);
  use("line");
  for (const [, start] of scan.files) pen.fillRect(left, y(start) - 1, width, 1);
  for (const [start, length] of scan.markedSteps)
    if (x(start + length) - x(start) >= STEP_PIXELS) pen.fillRect(x(start), top, 1, height);
  const [columnNs, rowBytes] = [
    scan.durationNs / scan.picture.columns,
    scan.totalBytes / scan.picture.rows,
  ];
  const strokeWidth = Math.max(1.5, x(columnNs) - x(0));
  for (const [layer, strokes] of scan.picture.strokes.entries()) {
    use(LAYERS[layer][1]);
    for (let [at, column] = [0, 0]; at < strokes.length; at += 3) {
      column += strokes[at];
      const [from, upper] = [
        x(column * columnNs),
        y((strokes[at + 1] + strokes[at + 2]) * rowBytes),
      ];
      if (from > left - strokeWidth && from < left + width)
        pen.fillRect(
          from,
          upper,
          strokeWidth,
          Math.max(1.5, y(strokes[at + 1] * rowBytes) - upper),
        );
    }
  }
  pen.textBaseline = "top";
  for (const [index, [label, start]] of scan.files.entries()) {
    const upper = Math.max(top, y(scan.files[index + 1]?.[1] ?? scan.totalBytes));
    if (Math.min(top + height, y(start)) - upper < 16) continue;
    const text = fitted(pen, label, width - 8);
    use("paper").fillRect(left + 1, upper + 1, pen.measureText(text).width + 6, 14);
    use("ink").fillText(text, left + 4, upper + 3);
  }
  if (view.cursor) {
    use("ink").fillRect(x(view.cursor.ns) - 8, y(view.cursor.byte) - 1, 16, 2);
    pen.fillRect(x(view.cursor.ns) - 1, y(view.cursor.byte) - 8, 2, 16);
  }
  pen.restore();

  use("faint");
  pen.textBaseline = "middle";
  pen.textAlign = "right";
  for (const [byte, label] of labelledTicks(view.offset, height / 50, bytes))
    pen.fillText(label, left - 5, y(byte), left - 6);
  pen.textAlign = "center";
  for (const [ns, label] of labelledTicks(view.time, width / 90, nanos))
    pen.fillText(label, x(ns), top + height + 12);
  for (const [name, start, length] of spans) {
    const [from, to] = [Math.max(left, x(start)), Math.min(left + width, x(start + length))];
    if (to - from > 0.7 * pen.measureText(name).width)
      pen.fillText(name, (from + to) / 2, top - 9, to - from - 2);
  }
  pen.textAlign = "left";
  let lastLabel = Number.POSITIVE_INFINITY;
  for (const [label, start, end] of bands) {
    const [upper, lower] = [Math.max(top, y(end)), Math.min(top + height, y(start))];
    if (lower - upper < 1 || lastLabel - (upper + lower) / 2 < 12) continue;
    lastLabel = (upper + lower) / 2;
    pen.fillRect(left + width + 2, upper, 2, Math.max(1, lower - upper - 1));
    pen.fillText(fitted(pen, label, right - 8), left + width + 7, lastLabel);
  }
}
