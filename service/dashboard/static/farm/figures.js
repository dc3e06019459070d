// The farm in numbers.

import { h } from "../lib/dom.js";
import { tint } from "../lib/engines.js";
import { count, percent, plural, seconds, sum } from "../lib/format.js";
import { card, empty, tile } from "../lib/widgets.js";

const CHARTED = 40;
const STAGE_COLORS = ["aicore", "vector", "custom", "aicpu", "other", "local", "host_cpu"];

export const compileSeconds = (job) => sum(Object.values(job.stages_s), (time) => time);

const compiled = (jobs) => jobs.filter((job) => compileSeconds(job) > 0);

export function summaryTiles({ metric, jobs, workers, devices }) {
  const inState = (things, ...states) =>
    things.filter(({ state }) => states.includes(state)).length;
  const hits = metric("cache_hits_total");
  const requests = hits + metric("compiles_total");
  const times = compiled(jobs)
    .map(compileSeconds)
    .sort((a, b) => a - b);
  const median = (times[(times.length - 1) >> 1] + times[times.length >> 1]) / 2;
  return h(
    "div.tiles",
    tile(
      "Queued",
      count(metric('jobs{state="queued"}')),
      `${count(metric('jobs{state="running"}'))} running`,
    ),
    tile(
      "Workers",
      `${inState(workers, "idle", "busy")} of ${workers.length}`,
      `ready, ${inState(workers, "busy")} busy`,
    ),
    tile(
      "Devices",
      `${inState(devices, "ready")} of ${devices.length}`,
      `ready, ${plural(metric("runs_total"), "run")} so far`,
    ),
    tile(
      "Cache hit rate",
      requests ? percent(hits, requests) : "–",
      `${count(hits)} of ${plural(requests, "request")} since the start`,
    ),
    times.length
      ? tile(
          "Median compile",
          seconds(median),
          `of the last ${count(times.length)}; longest ${seconds(times.at(-1))}`,
        )
      : tile("Median compile", "–", "no compile yet"),
  );
}

export function compileTimesCard({ jobs, names }) {
  const charted = compiled(jobs).slice(0, CHARTED).reverse();
  if (!charted.length) {
    return card(
      "Compile times",
      "",
      empty("No compile yet", "Each one gets a bar here, split by stage."),
    );
  }
  const longest = Math.max(...charted.map(compileSeconds));
  const stages = [...new Set(charted.flatMap((job) => Object.keys(job.stages_s)))];
  const colorOf = (stage) => tint(STAGE_COLORS[stages.indexOf(stage) % STAGE_COLORS.length]);
  const bars = charted.map((job) => {
    const total = compileSeconds(job);
    const parts = Object.entries(job.stages_s).map(([stage, time]) =>
      h("span", { style: { ...colorOf(stage), height: `${(100 * time) / total}%` } }),
    );
    const title = `${names.get(job.model_id) ?? job.job_id}: ${seconds(total)}`;
    return h("span", { title, style: { height: `${(100 * total) / longest}%` } }, parts);
  });
  const label = `Bars of ${plural(charted.length, "compile")}; the longest took ${seconds(longest)}`;
  return card(
    "Compile times",
    `The last ${count(charted.length)}, by stage`,
    h(
      "div.padded.stack.tight",
      h("span.muted.small", seconds(longest)),
      h("div.bars", { role: "img", "aria-label": label }, bars),
      h(
        "div.chips",
        stages.map((stage) => h("span.chip", { style: colorOf(stage) }, stage)),
      ),
    ),
  );
}
