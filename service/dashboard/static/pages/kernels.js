// The catalog: every op, and the engines that have a kernel for it.

import { changeNotice } from "../kernels/change.js";
import { enginesOverview, opDetails } from "../kernels/details.js";
import { remember } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { engineChip } from "../lib/engines.js";
import { count } from "../lib/format.js";
import { empty, load, needsRole, pageHead, problemPanel, select, table } from "../lib/widgets.js";

const SHOWN_TYPES = 5;

const typesCell = (types) =>
  h(
    "span.small",
    { title: types.join(", ") },
    types.length > SHOWN_TYPES ? `${types.length} types` : types.join(", "),
  );

const hasDomain = ({ name }) => name.includes("::");

/** The list is one stop for Tab, and the arrows move within it. */
function moveInList(event) {
  const row = event.target.closest("tr");
  const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[
    event.key
  ];
  if (!next) return;
  event.preventDefault();
  const button = next.querySelector("button");
  [event.target.tabIndex, button.tabIndex] = [-1, 0];
  button.focus();
}

export async function kernelsPage({ api, me, query }) {
  const { targets } = await api.get("targets");
  const chosen = Object.fromEntries(
    ["q", "engine", "library", "target", "op"].map((name) => [name, query.get(name) ?? ""]),
  );
  const [status, notice, filters, list, tally] = [
    h("span"),
    h("div"),
    h("div.row"),
    h("div.list"),
    h("span.muted.end"),
  ];
  const aside = h("aside", { "aria-label": "Details" });
  let ops, engines, libraries;

  function choose(name, value) {
    chosen[name] = value;
    remember(chosen);
    if (name === "op") showDetails();
    else showList();
  }

  const kernelsOf = (op) =>
    op.kernels.filter((kernel) => !chosen.target || kernel.types[chosen.target]?.length);

  function isShown(op) {
    const kernels = kernelsOf(op);
    if (chosen.engine && !kernels.some(({ engine }) => engine === chosen.engine)) return false;
    if (chosen.target && op.kernels.length && !kernels.length) return false;
    if (chosen.library && op.library !== chosen.library) return false;
    return `${op.name}\n${op.doc}`.toLowerCase().includes(chosen.q.trim().toLowerCase());
  }

  function showList() {
    const wanted = chosen.q.trim().toLowerCase();
    const rank = ({ name }) =>
      name.toLowerCase() === wanted ? 0 : name.toLowerCase().includes(wanted) ? 1 : 2;
    const shown = ops
      .filter(isShown)
      .sort(
        (a, b) => rank(a) - rank(b) || hasDomain(a) - hasDomain(b) || a.name.localeCompare(b.name),
      );
    const rows = shown.map((op, index) => [
      h(
        "button.link.name",
        {
          value: op.name,
          tabindex: index ? -1 : 0,
          "aria-current": op.name === chosen.op && "true",
        },
        op.name,
      ),
      op.library,
      h(
        "div.chips",
        kernelsOf(op).map(({ engine }) => engineChip(engine)),
        !op.kernels.length && h("span.muted", "as the ops of its body"),
      ),
      h("span.muted", op.kind, op.version && [" ", h("code", op.version.slice(0, 8))]),
      ...(chosen.target ? [typesCell(kernelsOf(op)[0]?.types[chosen.target] ?? [])] : []),
    ]);
    const headings = [
      "Op",
      "Library",
      "Engines",
      "Kind",
      ...(chosen.target ? ["Types on its first engine"] : []),
    ];
    tally.textContent = `${count(shown.length)} of ${count(ops.length)} ops`;
    fill(
      list,
      rows.length
        ? table(headings, rows)
        : empty("No op matches", "If you have just added a plug-in, press Refresh."),
    );
  }

  function showDetails() {
    for (const button of list.querySelectorAll("button"))
      button.ariaCurrent = button.value === chosen.op ? "true" : null;
    aside.scrollTop = 0;
    if (!chosen.op) return fill(aside, enginesOverview(engines));
    const open = (name) => choose("op", name);
    return load(aside, async () =>
      opDetails(await api.get(`ops/${encodeURIComponent(chosen.op)}`), open),
    );
  }

  function filter(name, all, values) {
    if (!values.includes(chosen[name])) chosen[name] = "";
    const attributes = { "aria-label": name, onchange: ({ target }) => choose(name, target.value) };
    return select(attributes, [["", all], ...values.map((value) => [value, value])], chosen[name]);
  }

  async function read() {
    let generation;
    [{ ops, generation }, { engines, libraries }] = await Promise.all([
      api.get("ops"),
      api.get("engines"),
    ]);
    if (!ops.some(({ name }) => name === chosen.op)) chosen.op = "";
    status.textContent = `Generation ${generation}`;
    fill(
      filters,
      filter(
        "engine",
        "All engines",
        engines.map(({ name }) => name),
      ),
      filter(
        "library",
        "All libraries",
        libraries.map(({ name }) => name),
      ),
      filter(
        "target",
        "All targets",
        targets.map(({ name }) => name),
      ),
    );
    showList();
    showDetails();
  }

  async function refresh({ currentTarget: button }) {
    if (button.ariaBusy) return;
    Object.assign(button, { ariaBusy: "true", textContent: "Refreshing…" });
    try {
      const change = await api.post("ops/refresh");
      await read();
      fill(
        notice,
        changeNotice(change, (name) => choose("op", name)),
      );
    } catch (error) {
      fill(notice, problemPanel(error));
    }
    Object.assign(button, { ariaBusy: null, textContent: "Refresh" });
  }

  await read();
  list.addEventListener("keydown", moveInList);
  list.addEventListener("click", ({ target }) => {
    const button = target.closest("tbody tr")?.querySelector("button");
    if (button) choose("op", button.value);
  });
  const search = h("input", {
    type: "search",
    value: chosen.q,
    placeholder: "Search ops",
    "aria-label": "Search ops",
    oninput: () => choose("q", search.value),
  });
  return [
    pageHead(
      "Kernels",
      ["Every registered op, and the engines that can run it · ", status],
      h("button.primary", { onclick: refresh, ...needsRole(me, "admin") }, "Refresh"),
    ),
    notice,
    h(
      "section.card.catalog",
      h("div.row.toolbar", search, filters, tally),
      h("div.with-aside", list, aside),
    ),
  ];
}
