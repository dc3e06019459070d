// The queue, and who fills it.

import { buildAddress } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, moment, seconds, shortId } from "../lib/format.js";
import { card, empty, faultList, needsRole, stateChip, table } from "../lib/widgets.js";
import { compileSeconds } from "./figures.js";

const SHOWN = 100;
const SHOWN_FAULTS = 5;
const STATES = ["running", "queued", "succeeded", "failed", "cancelled"];

const isUnfinished = ({ state }) => state === "running" || state === "queued";

export function jobsCard({ jobs, names }, me, act) {
  if (!jobs.length) {
    const hint = [
      "Jobs appear here as they arrive. ",
      h("a", { href: "#/compile" }, "Compile a model"),
      " to see one.",
    ];
    return card("Jobs", "", empty("No jobs", hint));
  }
  const inQueueOrder = (state) => jobs.filter((job) => job.state === state).reverse();
  const ordered = [
    ...inQueueOrder("running"),
    ...inQueueOrder("queued"),
    ...jobs.filter((job) => !isUnfinished(job)),
  ];
  const rows = ordered.slice(0, SHOWN).map((job) => {
    const onclick = () => act("DELETE", `jobs/${job.job_id}`);
    const cancel = {
      onclick,
      "data-key": job.job_id,
      "aria-label": `Cancel job ${shortId(job.job_id)}`,
    };
    return [
      h("code.muted", shortId(job.job_id)),
      stateChip(job.state),
      outcome(job, names),
      job.owner,
      moment(job.created_at),
      job.queued_s == null ? "" : seconds(job.queued_s),
      compileSeconds(job) ? seconds(compileSeconds(job)) : job.state === "succeeded" && "cached",
      isUnfinished(job) && h("button", { ...cancel, ...needsRole(me, "compiler") }, "Cancel"),
    ];
  });
  const note = `Running, then queued, then the newest${ordered.length > SHOWN ? `; the first ${SHOWN}` : ""}`;
  const headings = [
    "Job",
    "State",
    "Outcome",
    "Client",
    ">Submitted",
    ">Waited",
    ">Compiled in",
    ">",
  ];
  return card("Jobs", note, h("div.limited", table(headings, rows)));
}

function outcome({ model_id, error, stage, state }, names) {
  if (model_id)
    return h("a.name", { href: buildAddress(model_id) }, names.get(model_id) || shortId(model_id));
  if (state !== "failed") return h("span.muted", stage);
  return h("details.name", h("summary", error.title), faultList(error.errors, SHOWN_FAULTS));
}

export function clientsCard({ jobs }) {
  if (!jobs.length)
    return card("Jobs by client", "", empty("No jobs", "Each client that submits one gets a row."));
  const clients = [...Map.groupBy(jobs, (job) => job.owner)].sort(([a], [b]) => a.localeCompare(b));
  const rows = clients.map(([owner, own]) => [
    owner,
    ...STATES.map((state) => count(own.filter((job) => job.state === state).length)),
  ]);
  const headings = [
    "Client",
    ...STATES.map((state) => `>${state[0].toUpperCase()}${state.slice(1)}`),
  ];
  return card("Jobs by client", `Of the last ${count(jobs.length)}`, table(headings, rows));
}
