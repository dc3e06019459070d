// The arena as a map of address against time. Several submodels' arenas are stacked.

import { engineColor } from "../lib/engines.js";
import { bytes, micros } from "../lib/format.js";
import { clipToPlot, drawBars, drawTimeRuler, font, itemNear, ticks } from "./drawing.js";

const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });

export function arenaScene({ buffers, latency, arenas }, focus) {
  const bases = [0];
  for (const size of arenas) bases.push(bases.at(-1) + size);
  const [width, height] = [latency || 1, bases.at(-1) || 1];
  const boxes = buffers.map((item) => ({
    item,
    label: item.name,
    keepEnd: true,
    color: engineColor(item.engine),
    x: item.start,
    width: item.end - item.start,
    y: height - bases[item.submodel] - item.offset - item.size,
    height: item.size,
  }));
  const smallest = buffers.reduce((least, { size }) => Math.min(least, size || least), height);

  return {
    label: "Map of the arena, address against time",
    width,
    height,
    boxes,
    margin: { left: 84, top: 30, right: 16, bottom: 52 },
    readableWidth: 40,
    // Addresses stop zooming once the smallest buffer can be read.
    scales: ({ x, y }) => ({ x: [x.pixels / width, 2000], y: [y.pixels / height, 16 / smallest] }),
    itemAt: (x, y, view) => itemNear(boxes, x, y, view),
    describe: (buffer) => [
      buffer.name,
      `${bytes(buffer.size)} · ${micros(buffer.start)} to ${micros(buffer.end)}`,
    ],
    draw(pen, view) {
      drawTimeRuler(pen, view);
      drawAddresses(pen, view, height);
      clipToPlot(pen, view);
      drawBars(pen, view, boxes, focus);
      pen.fillStyle = view.color("text");
      for (const base of bases.slice(1, -1))
        pen.fillRect(view.x.start, view.y.toPixel(height - base), view.x.pixels, 1);
    },
  };
}

/** Addresses rise from the bottom. */
function drawAddresses(pen, { x, y, color }, height) {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(44 / y.scale)));
  pen.font = font(11);
  pen.textAlign = "right";
  for (const address of ticks({ from: height - y.from - y.span, span: y.span }, step)) {
    const at = Math.round(y.toPixel(height - address));
    pen.fillStyle = color("line");
    pen.fillRect(x.start - 4, at, x.pixels + 4, 1);
    pen.fillStyle = color("muted");
    pen.fillText(bytes(address, exact), x.start - 9, at);
  }
  pen.textAlign = "left";
}
