// Workers and devices.

import { buildAddress } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { card, empty, firstFew, needsRole, stateChip, table } from "../lib/widgets.js";

const SHOWN_MODELS = 4;

export function workersCard({ workers }) {
  if (!workers.length)
    return card(
      "Workers",
      "",
      empty("No worker has joined", "Jobs wait in the queue until one does."),
    );
  const rows = workers.map(({ id, state, machine, pid }) => [
    h("code", id),
    stateChip(state),
    machine,
    pid,
  ]);
  return card(
    "Workers",
    "Each compiles one job at a time",
    h("div.limited", table(["Worker", "State", "Machine", ">Process"], rows)),
  );
}

export function devicesCard({ devices, loaded }, me, act) {
  if (!devices.length)
    return card("Devices", "", empty("There is no device", "Models can be built, but not run."));
  const rows = devices.map(({ id, state, machine, pid, queue, models }) => {
    const [verb, label] = state === "draining" ? ["restore", "Restore"] : ["drain", "Drain"];
    const onclick = () => act("POST", `devices/${id}/${verb}`);
    const own = models.filter((model) => loaded.has(model)).map((model) => loaded.get(model));
    return [
      h("code", { title: pid && `Process ${pid} on ${machine}` }, id),
      stateChip(state),
      own.length ? firstFew(own, SHOWN_MODELS, modelLine) : h("span.muted", "none"),
      count(queue),
      h(
        "button",
        { onclick, "data-key": id, "aria-label": `${label} ${id}`, ...needsRole(me, "admin") },
        label,
      ),
    ];
  });
  const headings = ["Device", "State", "Loaded models and their standbys", ">Queue", ">"];
  return card("Devices", "Simulated", h("div.limited", table(headings, rows)));
}

function modelLine({ id, name, submodels }) {
  const covers = submodels
    .filter((submodel) => submodel.redundant_logic_device_id)
    .map(
      (submodel) =>
        `on ${submodel.logic_device_id ?? "any device"}, standby ${submodel.redundant_logic_device_id}`,
    );
  const link = h("a.name", { href: buildAddress(id) }, name || "unnamed");
  return h("div", link, " ", h("span.muted.small", [...new Set(covers)].join("; ")));
}
