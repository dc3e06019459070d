// The panel beside the list of ops.

import { h, prose } from "../lib/dom.js";
import { engineChip } from "../lib/engines.js";
import { moment, shortId } from "../lib/format.js";
import { facts, section } from "../lib/widgets.js";

const KINDS = {
  builtin: "Built in, with kernels of its own",
  function: "Expanded to the body that ONNX defines",
  reference: "Run on the host by ONNX's reference code",
  graph: "Custom, defined by a graph",
  python: "Custom, from a plug-in",
};
const ARITY_MARKS = { required: "", optional: "?", variadic: "…" };

const sentences = (constraints) =>
  constraints.length > 0 &&
  h(
    "ul.small",
    constraints.map((text) => h("li", prose(text))),
  );

export function enginesOverview(engines) {
  const blocks = engines.map(({ name, kernel_lib, compute_cost, constraints }) =>
    h(
      "div.stack.tight",
      h(
        "div.row",
        engineChip(name),
        h(
          "span.muted.small",
          kernel_lib ? `kernel library ${kernel_lib} · cost ${compute_cost}` : "needs no task",
        ),
      ),
      sentences(constraints),
    ),
  );
  const lead = h(
    "p.muted",
    "A node goes to the cheapest engine that accepts it. Choose an op to see its prototype and constraints.",
  );
  return h("div.stack", h("div", h("h2", "Engines"), lead), blocks);
}

export function opDetails(op, open) {
  const links = (names) =>
    names.length > 0 &&
    h(
      "div.row",
      names.map((name) => h("button.link", { onclick: () => open(name) }, name)),
    );
  const versions = op.versions.map(({ version, created_at, in_service }) =>
    h(
      "div",
      h("code", shortId(version)),
      " ",
      h("span.muted", moment(created_at * 1000)),
      in_service && h("strong", " in service"),
    ),
  );
  return h(
    "div.stack",
    h(
      "div",
      h(
        "div.row",
        h("h2.name", op.name),
        h("button.link.end.small", { onclick: () => open("") }, "Close"),
      ),
      h("p.muted", prose(op.doc)),
    ),
    facts([
      ["Kind", KINDS[op.kind] + (op.replaces_builtin ? "; it replaces the built-in op" : "")],
      ["Library", op.library],
      ["Uses", links(op.uses)],
      ["Used by", links(op.used_by)],
    ]),
    section("Prototype", prototype(op.name, op.prototype)),
    op.kernels.length > 0 && section("Kernels", h("div.stack", op.kernels.map(kernelBlock))),
    versions.length > 0 && section("Versions", versions),
  );
}

function prototype(name, { inputs, outputs, attributes, subgraphs, types, promotions }) {
  const ports = (list) =>
    list.map((port) => `${port.name}${ARITY_MARKS[port.arity]}: ${port.type}`).join(", ");
  const attribute = ({ name, type, required, default: given }) =>
    `${name}${required || given != null ? "" : "?"}: ${type}${given == null ? "" : ` = ${JSON.stringify(given)}`}`;
  const settings = [
    ...attributes.map(attribute),
    ...subgraphs.map(({ name, dynamic }) => `${name}: ${dynamic ? "graphs" : "graph"}`),
  ];
  return [
    h(
      "pre",
      [
        `${name}(${ports(inputs)})`,
        ...settings.map((line) => `  ${line}`),
        `→ ${ports(outputs)}`,
      ].join("\n"),
    ),
    facts([
      ...Object.entries(types).map(([symbol, allowed]) => [
        symbol,
        h("span.small", allowed.join(", ")),
      ]),
      ...Object.entries(promotions).map(([symbol, others]) => [
        symbol,
        `the promotion of ${others.join(", ")}`,
      ]),
    ]),
  ];
}

function kernelBlock({
  engine,
  kernel_lib,
  compute_cost,
  constraints,
  types,
  file,
  function: entry,
}) {
  const byTypes = Map.groupBy(
    Object.keys(types),
    (target) => types[target].join(", ") || "no type",
  );
  const where = (targets) =>
    byTypes.size === 1 ? "every target" : targets.map((target) => h("div", target));
  return h(
    "div.stack.tight",
    h(
      "div.row",
      engineChip(engine),
      h("span.muted.small", `kernel library ${kernel_lib} · cost ${compute_cost}`),
    ),
    file && h("code.muted", entry ? `${file}: ${entry}` : file),
    sentences(constraints),
    facts([...byTypes].map(([list, targets]) => [where(targets), h("span.small", list)])),
  );
}
