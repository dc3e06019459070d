// The list of built models.

import { buildAddress } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { count, moment, shortId } from "../lib/format.js";
import { empty, pageHead, table } from "../lib/widgets.js";

const NEWEST = 1000;

export function buildsTable(models) {
  const rows = models.map(({ model_id, name, target, owner, created_at }) => [
    h("a.name", { href: buildAddress(model_id) }, name || "unnamed"),
    target,
    h("code.muted", shortId(model_id)),
    owner,
    moment(created_at),
  ]);
  return table(["Model", "Target", "Id", "Client", ">Built"], rows);
}

export async function buildsPage({ api }) {
  const { models } = await api.get("models", { limit: NEWEST });
  const note =
    models.length === NEWEST
      ? `The newest ${count(NEWEST)} models.`
      : "Built models, newest first.";
  if (!models.length) {
    const hint = [h("a", { href: "#/compile" }, "Compile a model"), ", or try the example there."];
    return [pageHead("Builds", note), h("div.card", empty("Nothing has been built yet", hint))];
  }
  const list = h("div.card", buildsTable(models));
  const oninput = ({ target }) => {
    const wanted = target.value.trim().toLowerCase();
    const found = models.filter((model) =>
      [model.name, model.target, model.owner, model.model_id].some((text) =>
        text.toLowerCase().includes(wanted),
      ),
    );
    fill(
      list,
      found.length
        ? buildsTable(found)
        : empty("No build matches", "Search by name, target, client or id."),
    );
  };
  const search = h("input", {
    type: "search",
    placeholder: "Search builds",
    "aria-label": "Search builds",
    oninput,
  });
  return [pageHead("Builds", note, search), list];
}
