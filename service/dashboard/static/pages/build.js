// One build.

import { copyLinkButton, downloadLink } from "../build/actions.js";
import { adviceCard } from "../build/advice.js";
import { Explorer } from "../build/explorer.js";
import { joinBuild } from "../build/model.js";
import { dynamicNotice, overview, slowestCard, summaryTiles } from "../build/summary.js";
import { buildAddress } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { hasRole, pageHead, select } from "../lib/widgets.js";

export async function buildPage(context) {
  const { api, me, id, query, signal } = context;
  const path = `models/${encodeURIComponent(id)}`;
  const gear = query.get("gear");
  const [{ model: summary }, graph] = await Promise.all([
    api.get(path, { gear }),
    api.get(`${path}/graph`),
  ]);
  const [plan, profile, report, request] = await Promise.all([
    api.get(`${path}/plan`, { gear }),
    api.get(`${path}/profile`, { gear }),
    graph.nodes && api.get(`${path}/report`),
    graph.nodes && api.get(`${path}/request`),
  ]);
  const build = joinBuild({ summary, plan, profile, report, graph });
  const explorer = new Explorer(build, {
    query,
    signal,
    overview: overview(summary, profile, request?.options ?? {}),
    explain: ({ name }) => api.get(`${path}/explain/node`, { name, savings: false }),
  });
  const open = (item) => explorer.open(item);
  const advice = request && adviceCard(context, build, request, open);
  const notes = h("div");
  const file = (path, ending) => ({ api, notes, path, filename: `${shortId(id)}.${ending}` });
  return [
    pageHead(
      summary.name || "unnamed",
      [summary.target, " · ", h("code", { title: id }, shortId(id))],
      gearChoice(id, summary, gear),
      copyLinkButton(notes),
      request &&
        hasRole(me, "compiler") &&
        h("a.button", { href: `#/compile?from=${id}` }, "Change options"),
      downloadLink("a.button", "Perfetto trace", file(profile.trace_url, "trace.json")),
      downloadLink("a.button.primary", "Download", file(summary.url, "npuf")),
    ),
    notes,
    summaryTiles(summary, build, profile, advice),
    dynamicNotice(summary),
    explorer.element,
    advice,
    slowestCard(build, open),
  ];
}

function gearChoice(id, { gears }, chosen) {
  if (gears.length < 2) return null;
  const describe = (binding) =>
    Object.entries(binding)
      .map(([name, size]) => `${name}=${size}`)
      .join(" ");
  const choices = [
    ["", "Largest gear"],
    ...gears.map(({ binding }, index) => [String(index), describe(binding)]),
  ];
  const onchange = ({ target }) =>
    (location.hash = buildAddress(id) + (target.value && `?gear=${target.value}`));
  return select({ "aria-label": "Gear", onchange }, choices, chosen ?? "");
}
