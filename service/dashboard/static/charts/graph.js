// The graph, coloured by engine.

import { engineColor } from "../lib/engines.js";
import { DIMMED, fitted, font, isInView, itemNear, useLabelInk } from "./drawing.js";
import { GUTTER, layOut, NODE, ROW_PITCH } from "./graph-layout.js";

const MAX_SCALE = 2;
const NAMES_FROM = 0.7;
const OPS_FROM = 0.24;
const SQUEEZE = 1.15;
const LONGEST_DETOUR = 40;

/** `items` are in an order in which they can run, and `sourcesOf` gives those that one reads. */
export function graphScene(label, items, sourcesOf, focus) {
  const indexOf = new Map(items.map((item, index) => [item, index]));
  const sources = items.map((item) => sourcesOf(item).map((source) => indexOf.get(source)));
  const { boxes, rowWidths, width, height } = layOut(sources);
  boxes.forEach((box, index) => {
    const item = items[index];
    Object.assign(box, { item, color: item.isPort ? "muted" : engineColor(item.engine) });
  });
  const edges = sources.flatMap((own, index) =>
    own.map((source) => route(boxes[source], boxes[index], rowWidths)),
  );

  return {
    label,
    width,
    height,
    boxes,
    readableWidth: NODE.width * 0.9,
    scales({ x, y }) {
      const range = [Math.min(x.pixels / width, y.pixels / height, 1.1), MAX_SCALE];
      return { x: range, y: range };
    },
    itemAt: (x, y, view) => itemNear(boxes, x, y, view),
    describe: (item) => [
      item.label ?? item.name,
      item.isPort ? item.op : `${item.op} · ${item.engine ?? "removed"}`,
    ],
    draw(pen, view) {
      const isSelected = (edge) =>
        focus.isSelected(edge.from.item) || focus.isSelected(edge.to.item);
      const visible = edges.filter((edge) => isInView(edge, view));
      drawEdges(pen, view, visible, "edge", false);
      drawEdges(pen, view, visible.filter(isSelected), "text", true);
      drawNodes(
        pen,
        view,
        boxes.filter((box) => isInView(box, view)),
        focus,
      );
    },
  };
}

/** An edge as the corners of a line, with its bounds. */
function route(from, to, rowWidths) {
  const gap = (ROW_PITCH - NODE.height) / 2;
  const [startX, startY] = [from.x + NODE.width / 2, from.y + NODE.height];
  const [endX, endY] = [to.x + NODE.width / 2, to.y];
  const { column } = from;
  const along = (lane) => [
    [startX, startY + gap],
    [lane, startY + gap],
    [lane, endY - gap],
    [endX, endY - gap],
  ];
  let between = [];
  if (column !== to.column) {
    between = along(to.column.left - GUTTER / 2);
  } else if (to.row > from.row + 1) {
    const passed = rowWidths.slice(from.row + 1, Math.min(to.row, from.row + LONGEST_DETOUR));
    const reach = Math.max(...passed) / 2 + 4 + Math.min(14, 2 * passed.length);
    const side = startX + endX > 2 * column.middle + 1 ? 1 : -1;
    between = along(column.middle + side * Math.max(reach, Math.abs(startX - column.middle)));
  } else if (startX !== endX) {
    between = [
      [startX, startY + 2],
      [endX, endY - 5],
    ];
  }
  const points = [[startX, startY], ...between, [endX, endY]];
  const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
  const [x, y] = [Math.min(...xs), Math.min(...ys)];
  // An edge over several columns would cross all that lies between, so only its ends are drawn.
  const isFar = to.column.first > column.end;
  return { from, to, points, isFar, x, y, width: Math.max(...xs) - x, height: Math.max(...ys) - y };
}

function drawEdges(pen, { x, y, color }, edges, colorName, inFull) {
  const isClose = x.scale >= OPS_FROM;
  pen.strokeStyle = color(colorName);
  // A line of at most one pixel is drawn many times faster than a wider one.
  pen.lineWidth = inFull ? 1.5 : 1 / devicePixelRatio;
  pen.beginPath();
  for (const { points, isFar } of edges) {
    if (!inFull && !isClose && (isFar || (points.length === 2 && x.scale < 0.1))) continue;
    points.forEach(([atX, atY], index) => {
      const skips = isFar && !inFull && index === 2;
      if (skips) {
        pen.lineTo(x.toPixel(points[0][0] + NODE.width / 2), y.toPixel(points[1][1]));
        pen.moveTo(x.toPixel(atX), y.toPixel(points[3][1]));
      } else pen[index ? "lineTo" : "moveTo"](x.toPixel(atX), y.toPixel(atY));
    });
    if (x.scale >= NAMES_FROM) {
      const [tipX, tipY] = [x.toPixel(points.at(-1)[0]), y.toPixel(points.at(-1)[1])];
      pen.moveTo(tipX - 3, tipY - 5);
      pen.lineTo(tipX, tipY);
      pen.lineTo(tipX + 3, tipY - 5);
    }
  }
  pen.stroke();
}

function drawNodes(pen, { x, y, color }, boxes, focus) {
  const { scale } = x;
  const [width, height] = [Math.max(1.5, NODE.width * scale), Math.max(1.5, NODE.height * scale)];
  const hasNames = scale >= NAMES_FROM;
  const opSize = Math.max(12.5 * scale, Math.min(11, height * 0.72));
  pen.textAlign = "center";
  pen.strokeStyle = color("text");
  pen.lineWidth = 2;
  pen.font = font(opSize, 600);
  for (const box of boxes) {
    const { item } = box;
    const [left, top] = [x.toPixel(box.x), y.toPixel(box.y)];
    pen.globalAlpha = focus.isDimmed(item) ? DIMMED : 1;
    pen.fillStyle = color(box.color);
    if (scale < OPS_FROM) pen.fillRect(left, top, width, height);
    else {
      pen.beginPath();
      pen.roundRect(left, top, width, height, item.isPort ? height / 2 : 6 * scale);
      pen.fill();
      useLabelInk(pen, color, focus.isDimmed(item));
      const middle = top + height * (hasNames ? 0.33 : 0.54);
      pen.fillText(fitted(item.op, width * SQUEEZE, opSize), left + width / 2, middle, width - 4);
    }
    if (focus.isSelected(item)) pen.strokeRect(left - 3, top - 3, width + 6, height + 6);
  }
  if (!hasNames) return;
  pen.font = font(10 * scale);
  for (const { item, x: left, y: top } of boxes) {
    useLabelInk(pen, color, focus.isDimmed(item));
    const name = fitted(item.label ?? item.name, NODE.width - 6, 10, { keepEnd: true });
    pen.fillText(name, x.toPixel(left) + width / 2, y.toPixel(top) + height * 0.73, width - 6);
  }
}
