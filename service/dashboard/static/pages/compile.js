// From a file to a build: upload, check, ask for the options, and watch the job.

import { dropZone } from "../compile/drop-zone.js";
import { optionsForm } from "../compile/form.js";
import { watchCompile } from "../compile/progress.js";
import { uploadFiles } from "../compile/upload.js";
import { buildAddress } from "../lib/address.js";
import { Api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { card, empty, hasRole, loading, pageHead, problemPanel } from "../lib/widgets.js";
import { buildsTable } from "./builds.js";

const RECENT = 5;

export async function compilePage({ api, me, query, signal }) {
  const [{ targets }, { models }, { components }] = await Promise.all([
    api.get("targets"),
    api.get("models", { limit: RECENT }),
    api.get("openapi.json"),
  ]);
  const head = pageHead(
    "Compile",
    "See whether a model runs on an NPU, what falls back, and how large and fast it is.",
  );
  const recent =
    models.length > 0 &&
    card("Recent builds", h("a", { href: "#/builds" }, "All builds"), buildsTable(models));
  if (!hasRole(me, "compiler")) {
    const refusal = empty(
      "Your token can look, but not compile",
      "Ask the operator for one with the role compiler.",
    );
    return h("div.stack.narrow", head, h("div.card", refusal), recent);
  }

  const work = h("div.stack");
  let attempt = new AbortController();
  let current = null;

  /** `find(api)` gives the request and its check. A newer file ends the work on an older one. */
  async function prepare(find) {
    attempt.abort();
    const own = (attempt = new AbortController());
    const api = new Api(AbortSignal.any([signal, own.signal]));
    fill(work, loading("Reading the model…"));
    try {
      current = await find(api);
      const outcome = h("div");
      const compile = async (options) => {
        const id = await watchCompile(api, { ...current.request, options }, outcome);
        if (id) location.hash = buildAddress(id);
      };
      const form = optionsForm(current, {
        targets,
        schema: components.schemas.Options,
        compile,
        outcome,
      });
      fill(work, form, outcome);
      zone.classList.add("filled");
      [...form.elements]
        .find((control) => !control.validity.valid || control.type === "submit")
        .focus();
    } catch (error) {
      if (own === attempt) fill(work, problemPanel(error));
    }
  }

  async function example(api) {
    const file = new File(
      [await (await api.request("GET", "static/example.json")).blob()],
      "example.json",
    );
    return uploadFiles(api, [file], null, work);
  }

  async function earlierBuild(api) {
    const request = await api.get(`models/${encodeURIComponent(query.get("from"))}/request`);
    return { request, check: await api.post("check", request) };
  }

  const zone = dropZone({
    signal,
    onFiles: (files) => prepare((api) => uploadFiles(api, files, current, work)),
    onExample: () => prepare(example),
  });
  if (query.has("from")) prepare(earlierBuild);
  const welcome = empty(
    "Nothing has been built yet",
    "No model at hand? The example is a small image classifier.",
  );
  return h("div.stack.narrow", head, zone, work, recent || h("div.card.welcome", welcome));
}
