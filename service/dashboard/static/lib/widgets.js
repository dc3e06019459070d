// The parts that several pages share.

import { Problem } from "./api.js";
import { fill, h } from "./dom.js";
import { tint } from "./engines.js";
import { count, tensorType } from "./format.js";

const MAX_FAULTS = 50;
const MAX_PORTS = 16;
const ROLES = ["viewer", "compiler", "admin"];
const STATE_COLORS = {
  good: ["ready", "idle", "succeeded", "added"],
  accent: ["busy", "running", "changed"],
  warn: ["starting", "draining", "queued"],
  bad: ["dead", "refused", "failed", "removed"],
};

export function pageHead(title, subtitle, ...actions) {
  document.title = `${title} · npuforge`;
  return h(
    "div.page-head",
    h("div", h("h1", title), h("p.muted", subtitle)),
    h("div.row", actions),
  );
}

export function card(title, note, ...body) {
  const head = h("header", h("h2", title), note && h("span.muted", note));
  return h("section.card", { "aria-label": title }, head, body);
}

export function tile(label, value, note) {
  return h("div.tile", h("div.muted", label), h("div.figure", value), h("div.muted.small", note));
}

/** The first `limit` items, and how many are left out. */
export function firstFew(items, limit, render) {
  const lines = items.slice(0, limit).map((item) => h("li", render(item)));
  return h(
    "ul.plain",
    lines,
    items.length > limit && h("li.muted", `and ${count(items.length - limit)} more`),
  );
}

export const portList = (ports) =>
  firstFew(ports, MAX_PORTS, (port) => [
    h("code", port.name),
    " ",
    h("code.muted", tensorType(port)),
  ]);

export const faultList = (faults, limit = MAX_FAULTS) =>
  firstFew(faults, limit, ({ node, message }) => [node && [h("code", node), " "], message]);

export const section = (title, ...body) => h("div.stack.tight", h("h3", title), body);

export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));

export const loading = (text = "Loading…") => h("p.loading", { role: "status" }, text);

export function stateChip(state) {
  const color = Object.keys(STATE_COLORS).find((name) => STATE_COLORS[name].includes(state));
  return h("span.chip", { style: tint(color ?? "local") }, state);
}

/** A heading that starts with `>` is that of a column of numbers. */
export function table(headings, rows) {
  const kinds = headings.map((heading) => (heading.startsWith(">") ? ".number" : ""));
  const head = headings.map((text, at) =>
    h(`th${kinds[at]}`, { scope: "col" }, text.replace(">", "")),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      cells.map((cell, at) => h(`td${kinds[at]}`, cell)),
    ),
  );
  return h("div.scroller", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Pairs of a term and its value. A pair with no value is left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value !== false && value != null && value.length !== 0);
  return h(
    "dl.facts",
    given.map(([term, value]) => [h("dt", term), h("dd", value)]),
  );
}

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("span.muted.small", hint));

/** `choices` are pairs of a value and its label. */
export function select(attributes, choices, chosen) {
  const options = choices.map(([value, label]) =>
    h("option", { value, selected: value === chosen }, label),
  );
  return h("select", attributes, options);
}

export function problemPanel(error, retry) {
  if (error.name === "AbortError") return null;
  if (!(error instanceof Problem)) console.error(error);
  return h(
    "div.notice.bad",
    { role: "alert" },
    h("strong", error.message),
    faultList(error.errors ?? []),
    retry && h("button", { onclick: retry }, "Try again"),
  );
}

/** Fill `element` with what `produce` gives, or with why it could not. */
export async function load(element, produce, waiting) {
  const placeholder = loading(waiting);
  fill(element, placeholder);
  const retry = () => load(element, produce, waiting);
  const content = await produce().catch((error) => problemPanel(error, retry));
  // A later load may have taken the element meanwhile.
  if (placeholder.parentNode === element) fill(element, content);
}

export const hasRole = (me, role) => ROLES.indexOf(me.role) >= ROLES.indexOf(role);

/** Attributes that turn a control off for a user without `role`. */
export const needsRole = (me, role) =>
  hasRole(me, role) ? {} : { disabled: true, title: `This needs a token with the role ${role}.` };

/** A bar whose length is `part` of `whole`. */
export function meter(part, whole, color) {
  const width = `${whole ? (100 * part) / whole : 0}%`;
  return h("span.meter", h("span", { style: { ...tint(color), width } }));
}

/** Buttons of which one is pressed. `choices` are pairs of a value and its label. */
export function switcher(label, choices, chosen, onChoose) {
  const buttons = choices.map(([value, text]) => {
    const onclick = ({ currentTarget }) => {
      for (const button of buttons) button.ariaPressed = String(button === currentTarget);
      onChoose(value);
    };
    return h("button", { type: "button", "aria-pressed": String(value === chosen), onclick }, text);
  });
  return h("div.switcher", { role: "group", "aria-label": label }, buttons);
}
