// A compile job, watched to its end.

import { Problem } from "../lib/api.js";
import { fill, h, update } from "../lib/dom.js";
import { tint } from "../lib/engines.js";
import { problemPanel } from "../lib/widgets.js";

const isUnfinished = ({ state }) => state === "queued" || state === "running";

/** Gives the model's id, or null if the job was cancelled. Progress shows in `panel`. */
export async function watchCompile(api, request, panel) {
  const steps = h("div.chips", { role: "status" });
  const cancel = h("button.end", { disabled: true }, "Cancel");
  const refusal = h("div");
  fill(
    panel,
    h("div.card.padded.stack", h("div.row", h("strong", "Compiling"), steps, cancel), refusal),
  );
  let job = await api.post("compile", request, { Prefer: "respond-async" });
  const path = `jobs/${job.job_id}`;
  cancel.disabled = false;
  cancel.addEventListener("click", () =>
    api.request("DELETE", path).catch((error) => fill(refusal, problemPanel(error))),
  );

  const seen = new Set();
  if (isUnfinished(job)) {
    for await (job of api.events(`${path}/events`)) {
      const step = job.stage ?? job.state;
      seen.add(step);
      update(
        steps,
        [...seen].map((name) =>
          h("span.chip", { style: tint(name === step ? "accent" : "good") }, name),
        ),
      );
    }
  }
  if (job.state === "succeeded") return job.model_id;
  if (job.state === "failed") throw new Problem(job.error);
  if (isUnfinished(job)) {
    const message =
      "The job is kept, and goes on once the service is back. The Farm page shows it.";
    throw new Problem({ title: "The connection to the service was lost", errors: [{ message }] });
  }
  fill(panel, h("div.notice", { role: "status" }, "The compile was cancelled."));
  return null;
}
