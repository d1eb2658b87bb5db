// Which part of the picture is shown, and where the reader points.

import { bytes, nanos } from "./format.js";

/**
 * @typedef {import("./scan-paint.js").Scan} Scan
 * @typedef {[number, number]} Extent
 */

const MOST_ZOOM = 4096;
/** A framed step is shown with this share of its length on either side. */
const FRAME_MARGIN = 0.05;

/** `length` from `start`, kept inside 0 to `whole`.
 * @param {number} start @param {number} length @param {number} whole @returns {Extent} */
function inside(start, length, whole) {
  const kept = Math.max(whole / MOST_ZOOM, Math.min(whole, length));
  const from = Math.max(0, Math.min(whole - kept, start + (length - kept) / 2));
  return [from, from + kept];
}

/** @param {Extent} extent @param {number} whole @param {number} scale @param {number} centre */
const scaledAround = ([low, high], whole, scale, centre) =>
  inside(centre - (centre - low) * scale, (high - low) * scale, whole);

/** @param {Extent} extent @param {number} value */
const clamped = ([low, high], value) => Math.max(low, Math.min(high, value));

export class ScanView {
  /** @param {Scan} scan */
  constructor(scan) {
    this.scan = scan;
    /** @type {Extent} */
    this.time = [0, scan.durationNs];
    /** @type {Extent} */
    this.offset = [0, scan.totalBytes];
    /** @type {{ ns: number, byte: number } | null} */
    this.cursor = null;
  }

  get centre() {
    return {
      ns: (this.time[0] + this.time[1]) / 2,
      byte: (this.offset[0] + this.offset[1]) / 2,
    };
  }

  reset() {
    Object.assign(this, new ScanView(this.scan));
  }

  /** @param {number} timeScale @param {number} offsetScale */
  zoom(timeScale, offsetScale, { ns, byte } = this.cursor ?? this.centre) {
    this.time = scaledAround(this.time, this.scan.durationNs, timeScale, ns);
    this.offset = scaledAround(this.offset, this.scan.totalBytes, offsetScale, byte);
    this.pointAt(this.cursor);
  }

  /** By shares of what is shown.
   * @param {number} across @param {number} up */
  move(across, up) {
    const [duration, size] = [this.time, this.offset].map(([low, high]) => high - low);
    this.time = inside(this.time[0] + across * duration, duration, this.scan.durationNs);
    this.offset = inside(this.offset[0] + up * size, size, this.scan.totalBytes);
    this.pointAt(this.cursor);
  }

  /** @param {{ ns: number, byte: number } | null} place */
  pointAt(place) {
    this.cursor = place && {
      ns: clamped(this.time, place.ns),
      byte: clamped(this.offset, place.byte),
    };
  }

  /** By shares of what is shown.
   * @param {number} across @param {number} up */
  movePointer(across, up) {
    const { ns, byte } = this.cursor ?? this.centre;
    this.pointAt({
      ns: ns + across * (this.time[1] - this.time[0]),
      byte: byte + up * (this.offset[1] - this.offset[0]),
    });
  }

  /** The step under way at that time, or −1.
   * @param {number} ns */
  stepAt(ns) {
    return this.scan.markedSteps.findLastIndex(
      ([start, length]) => start <= ns && ns <= start + length,
    );
  }

  /** Frames the step after the place that is looked at, or the one before it.
   * @param {boolean} isForward */
  frameNeighbour(isForward) {
    const isWhole = this.time[1] - this.time[0] >= this.scan.durationNs;
    const ns = this.cursor?.ns ?? (isWhole ? -1 : this.centre.ns);
    const steps = this.scan.markedSteps;
    this.frame(
      isForward
        ? steps.findIndex(([start]) => start > ns)
        : steps.findLastIndex(([start, length]) => start + length < ns),
    );
  }

  /** Does nothing if there is no such step.
   * @param {number} index */
  frame(index) {
    const step = this.scan.markedSteps[index];
    if (!step) return;
    const [start, length] = step;
    const margin = length * FRAME_MARGIN;
    this.time = inside(start - margin, length + 2 * margin, this.scan.durationNs);
    const { ns, byte } = this.cursor ?? this.centre;
    this.pointAt({ ns: this.stepAt(ns) === index ? ns : start + length / 2, byte });
  }

  /** The tensor, its file and the moment, a line each.
   * @param {{ ns: number, byte: number }} place */
  describe({ ns, byte }) {
    const { durationNs, totalBytes, tensors, spans, files, markedSteps } = this.scan;
    if (ns < 0 || ns > durationNs || byte < 0 || byte > totalBytes) return "";
    const tensor = tensors.find(([, start, size]) => start <= byte && byte < start + size);
    const span = spans.find(([, start, length]) => start <= ns && ns <= start + length);
    const [file, start] = files.findLast((file) => file[1] <= byte) ?? ["", 0];
    const what = tensor ? `${tensor[0]} (${bytes(tensor[2])})` : "no listed tensor";
    const when = markedSteps[this.stepAt(ns)]?.[2] ?? span?.[0] ?? "";
    return `${what}\n${file} at ${bytes(byte - start)}\n${when} at ${nanos(ns)}`;
  }
}
