// The panel that tells of a node, a kernel or a buffer.

import { h } from "../lib/dom.js";
import { engineChip } from "../lib/engines.js";
import { bytes, count, micros, percent, plural, tensorType } from "../lib/format.js";
import { empty, facts, firstFew, load, section } from "../lib/widgets.js";

const MAX_LINKS = 12;
const MAX_RESULTS = 100;
const SETTLE_MS = 120;
const DETAILS = {
  node: nodeDetails,
  kernel: kernelDetails,
  buffer: bufferDetails,
  transfer: transferDetails,
  input: portDetails,
  output: portDetails,
};

export const itemLink = (item, select) =>
  h("button.link", { onclick: () => select(item) }, h("code", item.label ?? item.name));

export const itemLinks = (items, select, limit = MAX_LINKS) =>
  firstFew(items, limit, (item) => itemLink(item, select));

const linked = (title, items, { select }) =>
  items.length > 0 && section(title, itemLinks(items, select));

export function searchResults(items, { select }) {
  if (!items.length)
    return empty("Nothing matches", "The search looks at names, ops and engines in this view.");
  const title = `${count(items.length)} found`;
  return section(
    title,
    h("p.muted.small", "Enter steps through them."),
    itemLinks(items, select, MAX_RESULTS),
  );
}

export function inspect(item, context) {
  const close = h("button.link.end.small", { onclick: () => context.select(null) }, "Close");
  const head = h(
    "div",
    h("div.row", h("span.muted.small", item.kind), close),
    h("h2.name", item.label ?? item.name),
  );
  return h("div.stack", head, DETAILS[item.kind](item, context));
}

function portDetails(port, context) {
  return [
    facts([["Type", h("code", tensorType(port.type))]]),
    linked("Written by", port.sources, context),
    linked("Read by", port.readers, context),
  ];
}

function nodeDetails(node, context) {
  const { row } = node;
  const reasons = h("div.stack");
  const ask = () =>
    load(reasons, async () => explanation(await context.explain(node)), "Asking why…");
  // The answer takes a worker, so a node that is only stepped over is not asked about.
  setTimeout(() => reasons.isConnected && ask(), SETTLE_MS);
  return [
    facts([
      ["Op", node.op],
      ["Engine", engineChip(node.engine)],
      ["Type", row.dtype],
      ["Recognised as", row.recognised_as],
      ["Removed by", row.removed_by && h("code", row.removed_by)],
      ["Op version", row.op_version && h("code", row.op_version.slice(0, 12))],
    ]),
    reasons,
    linked("Runs in", node.tasks, context),
    linked("Reads", node.sources, context),
    linked("Read by", node.readers, context),
  ];
}

function explanation({ why, fix }) {
  return [
    section(
      "Why",
      h(
        "ul.plain.reasons",
        why.map((sentence) => h("li", sentence)),
      ),
    ),
    fix && section("Fix", h("p", fix)),
  ];
}

function kernelDetails(task, context) {
  const { row } = task;
  return [
    facts([
      ["Ops", task.planned.ops.join(", ")],
      ["Engine", engineChip(task.engine)],
      [
        "Time",
        `${micros(task.duration)}, ${percent(task.duration, context.latency)} of the latency`,
      ],
      ["Starts at", `${micros(task.start)} on stream ${task.stream}`],
      ["Bound by", row.bound],
      ["Compute", `${micros(row.compute_us)} on ${plural(row.cores, "core")}`],
      ["Memory", `${micros(row.memory_us)} for ${bytes(row.memory_bytes)}`],
      ["Launch", micros(row.launch_us)],
      ["Utilisation", percent(row.utilization, 1)],
      ["Tile", row.tile.join(" × ")],
    ]),
    linked("Does the work of", task.nodes, context),
    linked("Waits on other streams for", task.after, context),
    linked("Writes in the arena", task.buffers, context),
  ];
}

function bufferDetails(buffer, context) {
  return [
    facts([
      ["Kind", buffer.role],
      ["Layout", buffer.layout],
      ["Size", `${bytes(buffer.size)} (${count(buffer.size)} bytes)`],
      ["Offset", count(buffer.offset)],
      ["Lives", `${micros(buffer.start)} to ${micros(buffer.end)}`],
    ]),
    linked("Written by", buffer.writers, context),
    linked("Read by", buffer.readers, context),
  ];
}

function transferDetails({ op: size, start, duration }) {
  return facts([
    ["Size", size],
    ["Time", micros(duration)],
    ["Starts at", micros(start)],
  ]);
}
