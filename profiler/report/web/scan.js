// The picture of offset against time, with its controls.

import { box, find, hideTip, keepDrawn, legendItems, note, withTip } from "./dom.js";
import { bytes, distinctLabels, nanos } from "./format.js";
import { followKeys, followPointers, placeOf } from "./scan-input.js";
import { LAYERS, layerBands, paintScan } from "./scan-paint.js";
import { ScanView } from "./scan-view.js";

/** @param {import("./scan-paint.js").Scan} scan */
function whyBlank({ showsUse, hasSamples, picture }) {
  if (hasSamples) return "Each green dot is a weight on which a thread was found computing.";
  if (showsUse) return "Each phase shows its first use of a page, and not the later ones.";
  return picture.strokes.every((strokes) => strokes.length === 0)
    ? "Nothing was loaded, evicted or faulted on. Record with --working-set pages to see the use of cached weights."
    : "Cached weights are used unseen, unless recorded with --working-set pages.";
}

/** @param {import("./scan-paint.js").Scan} scan */
export function showScan(scan) {
  const canvas = find("scan", HTMLCanvasElement);
  if (!scan.totalBytes || !scan.durationNs)
    return note(canvas.parentElement ?? canvas, "No model file was seen.");
  box("scan-legend").append(...legendItems(LAYERS.toReversed()));
  const [bands, view, remark] = [layerBands(scan), new ScanView(scan), whyBlank(scan)];
  const draw = () => {
    hideTip();
    paintScan(canvas, scan, bands, view);
    const [time, offset] = [distinctLabels(view.time, nanos), distinctLabels(view.offset, bytes)];
    box("scan-view").textContent = `${time.join(" to ")}, ${offset.join(" to ")}. ${remark}`;
    box("scan-place").textContent =
      view.cursor && view.describe(view.cursor).replaceAll("\n", ", ");
  };
  followPointers(canvas, view, draw);
  followKeys(canvas, view, () => {
    draw();
    box("scan-place").scrollIntoView({ block: "nearest" });
  });
  // A touch gets no tip: it is described below the picture, where the text hides nothing.
  withTip(canvas, (event) =>
    event.pointerType === "mouse" ? view.describe(placeOf(canvas, view, event)) : "",
  );
  const buttons = {
    "zoom-in": () => view.zoom(0.5, 0.5),
    "zoom-out": () => view.zoom(2, 2),
    "time-in": () => view.zoom(0.5, 1),
    "time-out": () => view.zoom(2, 1),
    "zoom-reset": () => view.reset(),
  };
  for (const [id, act] of Object.entries(buttons)) {
    box(id).addEventListener("click", act);
    box(id).addEventListener("click", draw);
  }
  addEventListener("theme", draw);
  keepDrawn(canvas, draw);
}
