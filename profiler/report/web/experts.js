// The heat map of a mixture's experts: a row for each layer, and a column for each expert.

import { box, find, keepDrawn, make, withTip } from "./dom.js";
import { ARROWS } from "./scan-input.js";
import { themeColor } from "./scan-paint.js";

/**
 * @typedef {{ layer: number, tokens: number, uses: number[], misses?: number[] }} RoutingLayer
 * @typedef {{ row: number, column: number }} MapCell
 */

const LAYER_PIXELS = 12;
/** The room for the axes, at the left and at the top. */
const MAP_MARGINS = { left: 46, top: 16 };
/** Numbers on the axis of experts are at least this far apart. */
const NUMBER_PIXELS = 28;

/** @param {RoutingLayer[]} layers @param {MapCell} cell */
function describeExpert(layers, { row, column }) {
  const layer = layers[row];
  if (layer?.uses[column] === undefined) return "";
  const missed = layer.misses ? `, misses ${layer.misses[column]}` : "";
  return `layer ${layer.layer}, expert ${column}: ${layer.uses[column]} of ${layer.tokens} tokens${missed}`;
}

/** @param {HTMLCanvasElement} canvas @param {RoutingLayer[]} layers @param {number[][]} counts
 * @param {string} color @param {MapCell | null} cursor */
function paintMap(canvas, layers, counts, color, cursor) {
  const [{ left, top }, scale] = [MAP_MARGINS, devicePixelRatio];
  Object.assign(canvas, { width: canvas.clientWidth * scale, height: canvas.clientHeight * scale });
  const pen = canvas.getContext("2d");
  if (!pen) return;
  pen.scale(scale, scale);
  const columns = Math.max(...counts.map((line) => line.length));
  const width = (canvas.clientWidth - left) / columns;
  const corner = (/** @type {MapCell} */ { row, column }) =>
    /** @type {const} */ ([left + column * width, top + row * LAYER_PIXELS]);
  Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "top" });
  pen.fillStyle = themeColor(canvas, "faint");
  pen.fillText("expert", 0, 1);
  const every = 2 ** Math.max(0, Math.ceil(Math.log2(NUMBER_PIXELS / width)));
  for (let column = 0; column < columns; column += every)
    pen.fillText(String(column), left + column * width, 1);
  for (const [row, { layer }] of layers.entries())
    if (row % 2 === 0) pen.fillText(`L${layer}`, 0, top + row * LAYER_PIXELS);
  const most = Math.max(1, ...counts.map((line) => Math.max(...line)));
  pen.fillStyle = themeColor(canvas, color);
  for (const [row, line] of counts.entries()) {
    for (const [column, count] of line.entries()) {
      pen.globalAlpha = count / most;
      pen.fillRect(...corner({ row, column }), Math.max(width - 1, 1), LAYER_PIXELS - 1);
    }
  }
  Object.assign(pen, { globalAlpha: 1, lineWidth: 2, strokeStyle: themeColor(canvas, "ink") });
  if (cursor) pen.strokeRect(...corner(cursor), width - 1, LAYER_PIXELS - 1);
}

/** @param {RoutingLayer[] | null} layers */
export function showRouting(layers) {
  if (!layers) return;
  box("routing").hidden = false;
  const canvas = find("routing-map", HTMLCanvasElement);
  const choice = find("routing-kind", HTMLSelectElement);
  const kinds = layers[0].misses ? ["uses", "misses"] : ["uses"];
  choice.append(...kinds.map((kind) => make("option", {}, [kind])));
  const columns = Math.max(...layers.map(({ uses }) => uses.length));
  canvas.style.height = `${MAP_MARGINS.top + layers.length * LAYER_PIXELS}px`;
  /** @type {MapCell | null} */
  let cursor = null;
  const draw = () => {
    const isMisses = choice.value === "misses";
    const counts = layers.map(({ uses, misses }) => (isMisses && misses ? misses : uses));
    paintMap(canvas, layers, counts, isMisses ? "red" : "blue", cursor);
    const most = Math.max(...counts.map((line) => Math.max(...line)));
    box("routing-place").textContent = cursor && describeExpert(layers, cursor);
    box("routing-key").textContent =
      `A blank cell has no ${choice.value}, and the strongest has ${most}. ` +
      "The arrow keys move from expert to expert.";
  };
  withTip(canvas, ({ offsetX, offsetY }) =>
    describeExpert(layers, {
      row: Math.floor((offsetY - MAP_MARGINS.top) / LAYER_PIXELS),
      column: Math.floor(
        ((offsetX - MAP_MARGINS.left) / (canvas.clientWidth - MAP_MARGINS.left)) * columns,
      ),
    }),
  );
  canvas.addEventListener("keydown", (event) => {
    const arrow = ARROWS[event.key];
    if (!arrow) return;
    event.preventDefault();
    const within = (/** @type {number} */ index, /** @type {number} */ count) =>
      Math.max(0, Math.min(count - 1, index));
    cursor = cursor
      ? {
          row: within(cursor.row - arrow[1], layers.length),
          column: within(cursor.column + arrow[0], columns),
        }
      : { row: 0, column: 0 };
    draw();
    box("routing-place").scrollIntoView({ block: "nearest" });
  });
  choice.addEventListener("change", draw);
  addEventListener("theme", draw);
  keepDrawn(canvas, draw);
}
