// When each kernel runs: a lane for each stream, one for transfers, and one for utilisation.

import { engineColor } from "../lib/engines.js";
import { micros, percent, sum } from "../lib/format.js";
import { clipToPlot, drawBars, drawTimeRuler, font, itemNear } from "./drawing.js";

const LANE_PIXELS = { least: 34, most: 130 };
/** Heights, in lanes. */
const [BAR, UTILISATION] = [0.72, 2];

export function timelineScene({ tasks, transfers, latency, submodels }, focus) {
  const byStream = Map.groupBy(tasks, (task) => `${task.submodel}:${task.stream}`);
  const streams = [...byStream.values()].sort(
    ([a], [b]) => a.submodel - b.submodel || a.stream - b.stream,
  );
  const lanes = transfers.length ? [...streams, transfers] : streams;
  const [width, height] = [latency || 1, lanes.length + UTILISATION];

  const bar = (item, y, height) => ({
    item,
    x: item.start,
    width: item.duration,
    y,
    height,
    color: engineColor(item.engine),
  });
  const barOf = new Map(
    lanes.flatMap((own, lane) =>
      own.map((item) => [item, { ...bar(item, lane + (1 - BAR) / 2, BAR), label: item.op }]),
    ),
  );
  const full = UTILISATION - (1 - BAR);
  const loads = tasks.map((task) =>
    bar(task, height - full * task.row.utilization, full * task.row.utilization),
  );
  const bars = [...barOf.values(), ...loads];

  const captions = lanes.map((own, lane) => {
    const { submodel, stream } = own[0];
    const place =
      submodels.length > 1
        ? `${submodels[submodel]?.process_engine} ${submodel} · stream`
        : "Stream";
    const busy = percent(
      sum(own, (item) => item.duration),
      latency,
    );
    return [lane + 0.5, own === transfers ? "Transfers" : `${place} ${stream}`, `${busy} busy`];
  });
  captions.push([height - full / 2, "Utilisation", "0 to 100%"]);

  return {
    label: "Timeline of the kernels by stream",
    width,
    height,
    boxes: [...barOf.values()].sort((a, b) => a.x - b.x),
    margin: { left: submodels.length > 1 ? 170 : 100, top: 30, right: 16, bottom: 52 },
    readableWidth: 90,
    scales({ x, y }) {
      const lane = Math.max(LANE_PIXELS.least, Math.min(LANE_PIXELS.most, y.pixels / height));
      return { x: [x.pixels / width, 2000], y: [lane, lane] };
    },
    itemAt: (x, y, view) => itemNear(bars, x, y, view),
    describe: (item) => [
      item.label,
      `${item.op} · ${micros(item.duration)} from ${micros(item.start)}`,
    ],
    draw(pen, view) {
      drawTimeRuler(pen, view);
      drawCaptions(pen, view, captions);
      clipToPlot(pen, view);
      pen.fillStyle = view.color("line");
      for (const level of [0, 0.5, 1])
        pen.fillRect(view.x.start, view.y.toPixel(height - full * level) - 1, view.x.pixels, 1);
      drawBars(pen, view, bars, focus);
      for (const task of tasks) {
        for (const earlier of task.after) {
          if (focus.isSelected(task) || focus.isSelected(earlier))
            drawWait(pen, view, barOf.get(earlier), barOf.get(task));
        }
      }
    },
  };
}

function drawCaptions(pen, { x, y, color }, captions) {
  captions.forEach(([position, name, load]) => {
    const middle = y.toPixel(position);
    if (middle < y.start || middle > y.end) return;
    pen.fillStyle = color("text");
    pen.font = font(12, 600);
    pen.fillText(name, 14, middle - 7, x.start - 20);
    pen.fillStyle = color("muted");
    pen.font = font(11);
    pen.fillText(load, 14, middle + 8);
  });
}

function drawWait(pen, { x, y }, from, to) {
  pen.lineWidth = 1.5;
  pen.beginPath();
  pen.moveTo(x.toPixel(from.x + from.width), y.toPixel(from.y + from.height / 2));
  pen.lineTo(x.toPixel(to.x), y.toPixel(to.y + to.height / 2));
  pen.stroke();
}
