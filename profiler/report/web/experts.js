// The heat map of a mixture's experts: a row for each layer, and a column for each expert.

import { box, find, keepDrawn, make, withTip } from "./dom.js";

/** @typedef {{ layer: number, tokens: number, uses: number[], misses?: number[] }} RoutingLayer */

const LAYER_PIXELS = 12;

/** @param {RoutingLayer[] | null} layers */
export function showRouting(layers) {
  if (!layers) return;
  box("routing").hidden = false;
  const canvas = find("routing-map", HTMLCanvasElement);
  const choice = find("routing-kind", HTMLSelectElement);
  const kinds = layers[0].misses ? ["uses", "misses"] : ["uses"];
  choice.append(...kinds.map((kind) => make("option", {}, [kind])));
  const columns = Math.max(...layers.map(({ uses }) => uses.length));
  canvas.style.height = `${layers.length * LAYER_PIXELS}px`;
  const draw = () => {
    const isMisses = choice.value === "misses";
    const counts = layers.map(({ uses, misses }) => (isMisses && misses ? misses : uses));
    const most = Math.max(...counts.map((row) => Math.max(...row)));
    const [width, height] = [canvas.clientWidth / columns, LAYER_PIXELS].map(
      (pixels) => pixels * devicePixelRatio,
    );
    Object.assign(canvas, { width: width * columns, height: height * layers.length });
    const pen = canvas.getContext("2d");
    if (!pen) return;
    canvas.style.color = `var(--${isMisses ? "red" : "blue"})`;
    pen.fillStyle = getComputedStyle(canvas).color;
    for (const [row, line] of counts.entries()) {
      for (const [column, count] of line.entries()) {
        pen.globalAlpha = count / Math.max(most, 1);
        pen.fillRect(column * width, row * height, Math.max(width - 1, 1), height - 1);
      }
    }
    box("routing-key").textContent =
      `Layer ${layers[0].layer} is at the top and expert 0 at the left. ` +
      `A blank cell has no ${choice.value}, and the strongest has ${most}.`;
  };
  withTip(canvas, ({ offsetX, offsetY }) => {
    const layer = layers[Math.floor(offsetY / LAYER_PIXELS)];
    const expert = Math.floor((offsetX / canvas.clientWidth) * columns);
    if (layer?.uses[expert] === undefined) return "";
    const missed = layer.misses ? `, misses ${layer.misses[expert]}` : "";
    const used = `${layer.uses[expert]} of ${layer.tokens} tokens`;
    return `layer ${layer.layer}, expert ${expert}: ${used}${missed}`;
  });
  choice.addEventListener("change", draw);
  addEventListener("theme", draw);
  keepDrawn(canvas, draw);
}
