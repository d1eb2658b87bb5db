// What the mouse, fingers and keys do to the picture.

import { geometry } from "./scan-paint.js";

/** @typedef {import("./scan-view.js").ScanView} ScanView */

/** A pointer that moves less than this many pixels clicks. */
const CLICK_PIXELS = 6;
/** Two fingers that are closer than this along an axis do not zoom it. */
const PINCH_PIXELS = 40;
const POINTER_STEP = 1 / 50;
const VIEW_STEP = 1 / 5;
/** @type {Record<string, [across: number, up: number] | undefined>} */
export const ARROWS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, 1],
  ArrowDown: [0, -1],
};

/** @param {HTMLCanvasElement} canvas @param {ScanView} view @param {{ clientX: number, clientY: number }} at */
export function placeOf(canvas, view, { clientX, clientY }) {
  const [{ timeAt, offsetAt }, frame] = [geometry(canvas, view), canvas.getBoundingClientRect()];
  return { ns: timeAt(clientX - frame.left), byte: offsetAt(clientY - frame.top) };
}

/** @param {HTMLCanvasElement} canvas @param {ScanView} view @param {() => void} draw */
export function followPointers(canvas, view, draw) {
  /** @type {Map<number, PointerEvent>} */
  const pressed = new Map();
  let travelled = 0;
  canvas.addEventListener("pointerdown", (event) => {
    travelled = pressed.size === 0 ? 0 : Number.POSITIVE_INFINITY;
    pressed.set(event.pointerId, event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const before = pressed.get(event.pointerId);
    if (!before) return;
    pressed.set(event.pointerId, event);
    const [right, down] = [event.clientX - before.clientX, event.clientY - before.clientY];
    travelled += Math.hypot(right, down);
    const other = [...pressed.values()].find(({ pointerId }) => pointerId !== event.pointerId);
    if (other) {
      const scale = (/** @type {"clientX" | "clientY"} */ axis) => {
        const [was, now] = [before, event].map((finger) => Math.abs(finger[axis] - other[axis]));
        return Math.min(was, now) < PINCH_PIXELS ? 1 : was / now;
      };
      view.zoom(scale("clientX"), scale("clientY"), placeOf(canvas, view, other));
    } else {
      const { width, height } = geometry(canvas, view);
      view.move(-right / width, down / height);
    }
    draw();
  });
  canvas.addEventListener("pointercancel", (event) => pressed.delete(event.pointerId));
  canvas.addEventListener("pointerup", (event) => {
    if (!pressed.delete(event.pointerId) || travelled > CLICK_PIXELS) return;
    const place = placeOf(canvas, view, event);
    view.pointAt(place);
    view.frame(view.stepAt(place.ns));
    draw();
  });
  canvas.addEventListener(
    "wheel",
    (event) => {
      // A plain turn of the wheel scrolls the page. A touchpad's pinch comes with Ctrl.
      if (!event.ctrlKey && !event.metaKey && !event.shiftKey) return;
      event.preventDefault();
      const scale = 2 ** (Math.max(-200, Math.min(200, event.deltaY || event.deltaX)) / 250);
      view.zoom(scale, event.shiftKey ? 1 : scale, placeOf(canvas, view, event));
      draw();
    },
    { passive: false },
  );
}

/** @param {HTMLCanvasElement} canvas @param {ScanView} view @param {() => void} draw */
export function followKeys(canvas, view, draw) {
  /** @type {Record<string, (() => void) | undefined>} */
  const actions = {
    "+": () => view.zoom(0.5, 0.5),
    "=": () => view.zoom(0.5, 0.5),
    "-": () => view.zoom(2, 2),
    "]": () => view.frameNeighbour(true),
    "[": () => view.frameNeighbour(false),
    Enter: () => view.frame(view.stepAt((view.cursor ?? view.centre).ns)),
    0: () => view.reset(),
  };
  canvas.addEventListener("keydown", (event) => {
    const [arrow, action] = [ARROWS[event.key], actions[event.key]];
    if (event.ctrlKey || event.metaKey || !(arrow || action)) return;
    event.preventDefault();
    if (arrow && event.shiftKey) view.move(arrow[0] * VIEW_STEP, arrow[1] * VIEW_STEP);
    else if (arrow) view.movePointer(arrow[0] * POINTER_STEP, arrow[1] * POINTER_STEP);
    action?.();
    draw();
  });
}
