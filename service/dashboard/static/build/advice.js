// What falls back and why, and the options that real builds showed to be faster.

import { buildAddress } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { engineChip } from "../lib/engines.js";
import { count, micros, percent, plural } from "../lib/format.js";
import { card, load, needsRole, problemPanel } from "../lib/widgets.js";
import { itemLinks } from "./inspector.js";
import { optionLines } from "./summary.js";

/** Trials are whole builds, so those of a larger graph wait until they are asked for. */
const TRIED_AT_ONCE = 2000;
const SHOWN_CAUSES = 3;

export function adviceCard({ api, me, id }, { nodeNamed }, request, open) {
  const [causes, trials, refusal] = [h("div"), h("div"), h("div")];

  async function rebuild({ currentTarget: button }, options) {
    button.disabled = true;
    try {
      const { model_id } = await api.post("compile", {
        ...request,
        options: { ...request.options, ...options },
      });
      location.hash = buildAddress(model_id);
    } catch (error) {
      fill(refusal, problemPanel(error));
    }
    button.disabled = false;
  }

  function trialLine({ options, latency_us, saving_us, changes_results }) {
    return h(
      "div.advice.row",
      h("strong", `${micros(latency_us + saving_us)} → ${micros(latency_us)}`),
      h("span", "with ", h("code.option", optionLines(options))),
      h(
        "span.muted",
        `From a trial build.${changes_results ? " It changes the results, so verify them." : ""}`,
      ),
      h(
        "button.end",
        { onclick: (event) => rebuild(event, options), ...needsRole(me, "compiler") },
        "Build with this",
      ),
    );
  }

  function causeBlock({ engine, cause, fix, ops, nodes, cost_us, share }) {
    const kinds = Object.entries(ops).map(([op, number]) =>
      number > 1 ? `${op} ×${count(number)}` : op,
    );
    const own = nodes.map((name) => nodeNamed.get(name)).filter(Boolean);
    return h(
      "div.advice.stack.tight",
      h(
        "div.row",
        engineChip(engine),
        h("strong", kinds.join(", ")),
        h("span.name", cause),
        h("span.end", `${micros(cost_us)}, ${percent(share, 1)} of the latency`),
      ),
      h("p", h("span.muted", "Fix: "), fix),
      h("details", h("summary.muted", plural(nodes.length, "node")), itemLinks(own, open)),
    );
  }

  async function listCauses() {
    const { fallbacks } = await api.get(`models/${id}/explain`, { savings: false });
    if (!fallbacks.length)
      return h(
        "p.advice",
        h("strong", "Nothing falls back."),
        " No node runs on the AI CPU or the host.",
      );
    const [first, rest] = [fallbacks.slice(0, SHOWN_CAUSES), fallbacks.slice(SHOWN_CAUSES)];
    const summary = h("summary.advice.muted", `${plural(rest.length, "cheaper cause")}`);
    return [first.map(causeBlock), rest.length > 0 && h("details", summary, rest.map(causeBlock))];
  }

  async function listTrials() {
    const { advice } = await api.get(`models/${id}/explain`);
    return advice.length
      ? advice.map(trialLine)
      : h("p.advice.muted", "None of the options that were tried makes it faster.");
  }

  const tryOptions = () => load(trials, listTrials, "Building with other options…");
  load(causes, listCauses);
  if (nodeNamed.size <= TRIED_AT_ONCE) tryOptions();
  else
    fill(trials, h("div.advice", h("button", { onclick: tryOptions }, "Look for faster options")));
  return card("Advice", "", h("div.advices", causes, trials, refusal));
}
