// A small chart of lines, dots or stacked bars, with ranges.

import { keepDrawn, legendItems, make, withTip } from "./dom.js";
import { ticks } from "./format.js";

/**
 * @typedef {import("./format.js").Format} Format
 * @typedef {{ x: number, y: number | null, low?: number, high?: number, label?: string }} Dot
 * @typedef {{ name: string, color: string, kind: "line" | "dots" | "joined" | "bars", dots: Dot[], dashed?: boolean }} Series
 * @typedef {{ title: string, format: Format, ticks?: number[], fromZero?: boolean }} Axis
 * @typedef {{ x: (value: number) => number, y: (value: number) => number }} Scales
 */

export const COLORS = ["blue", "red", "green", "pink", "amber", "grey"];
const CHART = { height: 230, left: 62, right: 18, top: 22, bottom: 38 };

/** @param {string} tag @param {Record<string, string | number>} attributes @param {string} text */
function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text;
  return element;
}

/** A bar reaches from `low` to `y`. Of the other kinds, `low` and `high` are a range.
 * @param {Series} series @param {Scales} to */
function marks({ color, kind, dots, dashed }, to) {
  const paint = `var(--${color})`;
  const known = dots.flatMap((dot) => (dot.y === null ? [] : [{ ...dot, y: dot.y }]));
  if (kind === "bars") {
    const width = Math.max(1, (to.x(1) - to.x(0)) * 0.85);
    return known.map(({ x, y, low = 0 }) =>
      shape("rect", {
        x: to.x(x) - width / 2,
        y: to.y(y),
        width,
        height: Math.max(0, to.y(low) - to.y(y)),
        fill: paint,
      }),
    );
  }
  const moves = dots.map(({ x, y }, index) =>
    y === null ? "" : `${(dots[index - 1]?.y ?? null) === null ? "M" : "L"}${to.x(x)},${to.y(y)}`,
  );
  const line = shape("path", {
    d: moves.join(""),
    fill: "none",
    stroke: paint,
    "stroke-width": 2,
    "stroke-dasharray": dashed ? "5 4" : "none",
  });
  if (kind === "line") {
    const edges = [
      ...known.map((dot) => [dot.x, dot.low ?? dot.y]),
      ...known.map((dot) => [dot.x, dot.high ?? dot.y]).reverse(),
    ];
    return [
      shape("polygon", {
        points: edges.map(([x, y]) => `${to.x(x)},${to.y(y)}`).join(" "),
        fill: paint,
        opacity: 0.15,
      }),
      line,
    ];
  }
  const points = known.flatMap(({ x, y, low = y, high = y }) => [
    shape("path", { d: `M${to.x(x)},${to.y(low)}V${to.y(high)}`, stroke: paint }),
    shape("circle", { cx: to.x(x), cy: to.y(y), r: 3.5, fill: paint }),
  ]);
  return kind === "joined" ? [line, ...points] : points;
}

/** @param {number} width @param {Series[]} all @param {Axis} xAxis @param {Axis} yAxis */
function plot(width, all, xAxis, yAxis) {
  const dots = all.flatMap((series) => series.dots.map((dot) => ({ ...dot, series })));
  const margin = all.some((series) => series.kind === "bars") || xAxis.ticks ? 0.5 : 0;
  const xs = dots.map((dot) => dot.x);
  const [left, right] = [xAxis.fromZero ? 0 : Math.min(...xs) - margin, Math.max(...xs) + margin];
  const top = Math.max(...dots.map((dot) => dot.high ?? dot.y ?? 0)) * 1.05 || 1;
  const floor = CHART.height - CHART.bottom;
  /** @type {Scales} */
  const to = {
    x: (x) => CHART.left + ((x - left) / (right - left || 1)) * (width - CHART.left - CHART.right),
    y: (y) => floor - (Math.max(y, 0) / top) * (floor - CHART.top),
  };
  const svg = shape("svg", {
    width,
    height: CHART.height,
    role: "img",
    "aria-label": `${yAxis.title} against ${xAxis.title}`,
  });
  for (const y of ticks(0, top, 5, yAxis.format)) {
    svg.append(
      shape("path", {
        d: `M${CHART.left},${to.y(y)}H${width - CHART.right}`,
        stroke: "var(--line)",
      }),
    );
    svg.append(
      shape("text", { x: CHART.left - 6, y: to.y(y) + 4, "text-anchor": "end" }, yAxis.format(y)),
    );
  }
  const every = Math.ceil((xAxis.ticks?.length ?? 1) / (width / 70));
  for (const x of xAxis.ticks?.filter((_, index) => index % every === 0) ??
    ticks(left, right, width / 80, xAxis.format)) {
    svg.append(
      shape("text", { x: to.x(x), y: floor + 15, "text-anchor": "middle" }, xAxis.format(x)),
    );
  }
  svg.append(shape("text", { x: 0, y: 11 }, yAxis.title));
  svg.append(
    shape(
      "text",
      { x: (width + CHART.left) / 2, y: floor + 32, "text-anchor": "middle" },
      xAxis.title,
    ),
  );
  svg.append(...all.flatMap((series) => marks(series, to)));
  withTip(svg, (event) => {
    const frame = svg.getBoundingClientRect();
    const distance = (/** @type {Dot} */ dot) =>
      Math.hypot(
        3 * (to.x(dot.x) + frame.left - event.clientX),
        to.y(dot.y ?? 0) + frame.top - event.clientY,
      );
    const { x, y, label, series } = dots.reduce((best, dot) =>
      distance(dot) < distance(best) ? dot : best,
    );
    return label ?? `${series.name}\n${xAxis.format(x)}: ${yAxis.format(y)}`;
  });
  return svg;
}

/** @param {HTMLElement} parent @param {Series[]} all @param {Axis} xAxis @param {Axis} yAxis */
export function chart(parent, all, xAxis, yAxis) {
  const named = new Map(all.map((series) => [series.name, series.color]));
  const legend = make(
    "div",
    { className: "legend" },
    named.size > 1 ? legendItems([...named]) : [],
  );
  const frame = make("div");
  parent.append(legend, frame);
  keepDrawn(frame, () =>
    frame.replaceChildren(plot(Math.max(frame.clientWidth, 200), all, xAxis, yAxis)),
  );
}
