// Text, rulers and bars on a canvas.

import { micros } from "../lib/format.js";

const FONT = getComputedStyle(document.documentElement).fontFamily;
const MEAN_LETTER_WIDTH = 0.58;
const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 6 });

export const DIMMED = 0.18;

export const font = (size, weight = 400) => `${weight} ${size}px ${FONT}`;

/** Shorten text to a width. Names keep their ends, which is where paths differ. */
export function fitted(text, width, size, { keepEnd = false } = {}) {
  const room = Math.floor(width / (size * MEAN_LETTER_WIDTH));
  if (text.length <= room) return text;
  if (room < 4) return "";
  return keepEnd ? `…${text.slice(1 - room)}` : `${text.slice(0, room - 1)}…`;
}

export function useLabelInk(pen, color, isDimmed) {
  pen.globalAlpha = 1;
  pen.fillStyle = color(isDimmed ? "muted" : "on-engine");
}

/** The multiples of `step` that an axis shows. */
export function* ticks(axis, step) {
  for (
    let index = Math.ceil(Math.max(0, axis.from) / step);
    index * step <= axis.from + axis.span;
    index++
  ) {
    yield index * step;
  }
}

export function drawTimeRuler(pen, { x, y, color }) {
  const least = 110 / x.scale;
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= least);
  pen.font = font(11);
  for (const time of ticks(x, step)) {
    const at = Math.round(x.toPixel(time));
    pen.fillStyle = color("line");
    pen.fillRect(at, y.start - 20, 1, y.pixels + 20);
    pen.fillStyle = color("muted");
    pen.fillText(micros(time, exact), at + 5, y.start - 12);
  }
}

export function clipToPlot(pen, { x, y }) {
  pen.beginPath();
  pen.rect(x.start, y.start, x.pixels, y.pixels);
  pen.clip();
}

/** A box of the scene in pixels, cut to the plot and never too small to see. */
export function boxInPixels(box, { x, y }) {
  const left = Math.max(x.toPixel(box.x), x.start - 2);
  const top = Math.max(y.toPixel(box.y), y.start - 2);
  const right = Math.min(x.toPixel(box.x + box.width), x.end + 2);
  const bottom = Math.min(y.toPixel(box.y + box.height), y.end + 2);
  return [left, top, Math.max(1, right - left), Math.max(1, bottom - top)];
}

export const isInView = (box, { x, y }) =>
  x.shows(box.x, box.x + box.width) && y.shows(box.y, box.y + box.height);

/** Boxes with a `color`, an `item`, and perhaps a `label` and `keepEnd`, as the timeline and the arena have them. */
export function drawBars(pen, view, bars, focus) {
  pen.font = font(11, 500);
  for (const bar of bars) {
    if (!isInView(bar, view)) continue;
    const [left, top, width, height] = boxInPixels(bar, view);
    pen.globalAlpha = focus.isDimmed(bar.item) ? DIMMED : 1;
    pen.fillStyle = view.color(bar.color);
    pen.fillRect(left, top, width > 3 ? width - 1 : width, height > 3 ? height - 1 : height);
    if (bar.label && width > 54 && height > 14) {
      useLabelInk(pen, view.color, focus.isDimmed(bar.item));
      pen.fillText(fitted(bar.label, width - 8, 11, bar), left + 5, top + height / 2, width - 10);
    }
  }
  pen.globalAlpha = 1;
  pen.strokeStyle = view.color("text");
  pen.lineWidth = 2;
  for (const bar of bars) {
    if (focus.isSelected(bar.item) && isInView(bar, view))
      pen.strokeRect(...boxInPixels(bar, view));
  }
}

/** The item of the box at a pixel, or of one so near that it was surely meant. */
export function itemNear(boxes, atX, atY, { x, y }) {
  if (atX < x.start || atY < y.start) return null;
  const [sceneX, sceneY] = [x.toScene(atX), y.toScene(atY)];
  let [nearest, least] = [null, 3];
  for (const box of boxes) {
    const dx = Math.max(box.x - sceneX, sceneX - box.x - box.width, 0) * x.scale;
    const dy = Math.max(box.y - sceneY, sceneY - box.y - box.height, 0) * y.scale;
    if (dx + dy <= least) [nearest, least] = [box.item, dx + dy];
  }
  return nearest;
}
