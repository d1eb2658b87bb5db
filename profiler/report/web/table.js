// A table that sorts by any column.

import { make } from "./dom.js";

/**
 * @typedef {string | number | null} Cell
 * @typedef {{ title: string, format?: import("./format.js").Format }} Column
 */

const MAX_SHOWN_ROWS = 500;

/** What was not measured sorts below every figure.
 * @param {Cell} a @param {Cell} b */
function compareCells(a, b) {
  if (typeof a === "string" && typeof b === "string")
    return a.localeCompare(b, "en", { numeric: true });
  return Number(a ?? -1) - Number(b ?? -1);
}

/** @param {HTMLElement} parent @param {Column[]} columns @param {Cell[][]} rows
 * @param {{ column: number, descending: boolean }} order It is changed by a click on a heading. */
export function sortableTable(parent, columns, rows, order = { column: -1, descending: false }) {
  const headings = columns.map(({ title, format }, column) => {
    const onclick = () => {
      Object.assign(order, {
        column,
        descending: order.column === column ? !order.descending : Boolean(format),
      });
      sortableTable(parent, columns, rows, order);
      parent.querySelectorAll("button")[column].focus();
    };
    const direction = order.descending ? "descending" : "ascending";
    return make("th", { ariaSort: order.column === column ? direction : null }, [
      make("button", { onclick }, [title]),
    ]);
  });
  const sign = order.descending ? -1 : 1;
  const sorted =
    order.column < 0
      ? rows
      : rows.toSorted((a, b) => sign * compareCells(a[order.column], b[order.column]));
  const text = (/** @type {Cell} */ cell, /** @type {number} */ column) =>
    typeof cell === "string" ? cell : (columns[column].format?.(cell) ?? String(cell ?? "–"));
  const body = sorted.slice(0, MAX_SHOWN_ROWS).map((row) =>
    make(
      "tr",
      {},
      row.map((cell, column) => make("td", {}, [text(cell, column)])),
    ),
  );
  const table = make("table", {}, [
    make("thead", {}, [make("tr", {}, headings)]),
    make("tbody", {}, body),
  ]);
  parent.replaceChildren(make("div", { className: "scroll" }, [table]));
  if (rows.length > body.length)
    parent.append(
      make("p", { className: "notes" }, [`The first ${body.length} of ${rows.length}.`]),
    );
}
