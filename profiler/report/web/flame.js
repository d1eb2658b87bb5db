// The flamegraph. A click on a frame widens it.

import { COLORS } from "./chart.js";
import { box, find, make, note, withTip } from "./dom.js";
import { bytes, nanos, plain } from "./format.js";

/**
 * @typedef {{ name: string, value: number, children: Frame[] }} Frame
 * @typedef {{ weight: "stall" | "bytes" | "faults" | "cpu", grouping: string, root: Frame }} Flame
 */

const FRAME_HEIGHT = 21;
const WEIGHTS = { stall: nanos, bytes, faults: plain, cpu: nanos };

/** Returns the button of the frame that fills the width.
 * @param {Flame} flame @param {Frame[]} path From the root to that frame.
 * @returns {HTMLButtonElement | undefined} */
function drawFlame(flame, path) {
  const parent = box("flame");
  parent.replaceChildren();
  const whole = path[path.length - 1].value;
  let depth = 1;
  /** @type {HTMLButtonElement | undefined} */
  let widened;
  /** @param {Frame[]} above @param {number} start @param {boolean} descends */
  const add = (above, start, descends) => {
    const frame = above[above.length - 1];
    const share = Math.min(1, frame.value / whole);
    const cost = `${WEIGHTS[flame.weight](frame.value)}, ${plain((100 * frame.value) / flame.root.value)}%`;
    const onclick = () => drawFlame(flame, above)?.focus();
    const onfocus = () =>
      Object.assign(box("flame-place"), { textContent: `${frame.name}: ${cost}` });
    const button = make("button", { onclick, onfocus }, [frame.name]);
    if (frame === path.at(-1)) widened = button;
    const background = `color-mix(in srgb, var(--${COLORS[(above.length - 1) % COLORS.length]}) 38%, var(--paper))`;
    Object.assign(button.style, {
      left: `${100 * start}%`,
      width: `${100 * share}%`,
      top: `${(above.length - 1) * FRAME_HEIGHT}px`,
      background,
    });
    withTip(button, () => `${frame.name}\n${cost}`);
    parent.append(button);
    depth = Math.max(depth, above.length);
    let next = start;
    for (const child of descends ? frame.children : []) {
      add([...above, child], next, true);
      next += child.value / whole;
    }
  };
  for (const index of path.keys()) add(path.slice(0, index + 1), 0, index === path.length - 1);
  parent.style.height = `${depth * FRAME_HEIGHT}px`;
  return widened;
}

/** @param {Flame[]} all */
export function showFlames(all) {
  const [flames, choice] = [
    all.filter((flame) => flame.root.value > 0),
    find("flame-kind", HTMLSelectElement),
  ];
  choice.hidden = flames.length === 0;
  if (choice.hidden) return note(box("flame"), "No stall, load or fault was seen.");
  choice.append(
    ...flames.map((flame) => make("option", {}, [`${flame.weight} by ${flame.grouping}`])),
  );
  const draw = () => drawFlame(flames[choice.selectedIndex], [flames[choice.selectedIndex].root]);
  choice.addEventListener("change", draw);
  draw();
}
