// A build in figures.

import { h } from "../lib/dom.js";
import { engineChip, engineColor, isFallback, sortEngines } from "../lib/engines.js";
import { bytes, count, micros, percent, plural, sum } from "../lib/format.js";
import { card, empty, facts, meter, portList, section, table, tile } from "../lib/widgets.js";
import { itemLink } from "./inspector.js";

const SLOWEST = 10;

export function summaryTiles(summary, { nodeNamed, tasks }, { calibrated }, advice) {
  const { arena_bytes: arena, arena_lower_bound_bytes: least } = summary;
  const [units, noun] = nodeNamed.size ? [[...nodeNamed.values()], "node"] : [tasks, "kernel"];
  const fallbacks = units.filter(({ engine }) => isFallback(engine)).length;
  const timing = calibrated ? "simulated; fitted to the real chip" : "simulated; not calibrated";
  const adviceLink = h(
    "button.link",
    { onclick: () => advice.scrollIntoView({ block: "center" }) },
    "see the advice",
  );
  return h(
    "div.tiles",
    tile("Estimated latency", micros(summary.estimated_latency_us), timing),
    tile("Fallbacks", count(fallbacks), [
      `of ${plural(units.length, noun)}`,
      advice && [" · ", adviceLink],
    ]),
    tile(
      "Kernels",
      count(summary.kernels),
      `${plural(summary.streams, "stream")}, ${plural(summary.events, "event")}`,
    ),
    tile(
      "Arena",
      bytes(arena),
      arena > least
        ? `${percent(arena - least, least)} over its lower bound`
        : "at its lower bound",
    ),
    tile("Weights", bytes(summary.weight_bytes), ""),
  );
}

export function dynamicNotice({ dynamic }) {
  if (!dynamic) return null;
  const causes = dynamic.caused_by.slice(0, 5).map((name) => [" ", h("code", name)]);
  return h(
    "div.notice.warn",
    h("p", h("strong", "Some shapes depend on values, first at"), causes),
    h("p", dynamic.note),
  );
}

/** What the side panel shows while nothing is selected. */
export function overview(summary, { time_by_engine_us: times }, options) {
  const total = sum(Object.values(times), (time) => time);
  const shares = sortEngines(Object.keys(times)).map((engine) =>
    h(
      "div.stack.tight",
      h(
        "div.row",
        engineChip(engine),
        h("span.end", micros(times[engine])),
        h("span.muted", percent(times[engine], total)),
      ),
      meter(times[engine], total, engineColor(engine)),
    ),
  );
  const places = summary.submodels.map(
    ({ process_engine, logic_device_id, redundant_logic_device_id: standby }) => [
      process_engine,
      process_engine === "HOST_CPU"
        ? "on the host"
        : `on ${logic_device_id ?? "any device"}${standby ? `, standby ${standby}` : ""}`,
    ],
  );
  return h(
    "div.stack",
    shares.length > 0 && section("Kernel time by engine", shares),
    summary.inputs.length > 0 && section("Inputs", portList(summary.inputs)),
    section("Outputs", portList(summary.outputs)),
    places.length > 0 && section("Submodels", facts(places)),
    Object.keys(options).length > 0 && section("Options", h("pre", optionLines(options))),
  );
}

export const optionLines = (options) =>
  Object.entries(options)
    .map(([name, value]) => `${name}: ${JSON.stringify(value)}`)
    .join("\n");

export function slowestCard({ tasks, latency }, open) {
  if (!tasks.length) return card("Slowest kernels", "", empty("This model has no kernels", ""));
  const slowest = tasks.toSorted((a, b) => b.duration - a.duration).slice(0, SLOWEST);
  const rows = slowest.map((task) => [
    itemLink(task, open),
    h("span.name", task.op),
    engineChip(task.engine),
    task.row.bound,
    percent(task.row.utilization, 1),
    micros(task.duration),
    percent(task.duration, latency),
    meter(task.duration, slowest[0].duration, engineColor(task.engine)),
  ]);
  const headings = [
    "Kernel",
    "Ops",
    "Engine",
    "Bound by",
    ">Utilisation",
    ">Time",
    ">Of latency",
    "",
  ];
  return card(
    "Slowest kernels",
    `${count(slowest.length)} of ${count(tasks.length)}`,
    table(headings, rows),
  );
}
