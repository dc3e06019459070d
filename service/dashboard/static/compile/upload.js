// Sending a model and its data files, and having the service read them.

import { Problem } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { loading, meter } from "../lib/widgets.js";

const isModel = ({ name }) => /\.(onnx|json)$/i.test(name);
const baseName = (location) => location.split(/[/\\]/).at(-1);

/**
 * Gives the request that names the files, and its check. Files with no model among them are data
 * for the `earlier` one, if that lacks any. Progress shows in `panel`.
 */
export async function uploadFiles(api, files, earlier, panel) {
  async function send(file) {
    const show = (sent) => {
      const line = h(
        "div.row",
        h("span.name", `Uploading ${file.name}`),
        h("span.muted.end", `${bytes(sent)} of ${bytes(file.size)}`),
      );
      fill(panel, h("div.card.padded.stack.tight", line, meter(sent, file.size, "accent")));
    };
    show(0);
    const digest = await api.upload(file, show);
    fill(panel, loading("Reading the model…"));
    return digest;
  }

  let { request, check } = earlier ?? {};
  if (files.some(isModel) || !check?.external_data.length) {
    const model = pickModel(files);
    request = { [/\.json$/i.test(model.name) ? "graph" : "onnx"]: await send(model) };
    check = await api.post("check", request);
  }
  const data = [];
  for (const location of check.external_data) {
    const file = files.find(({ name }) => name === baseName(location));
    if (file) data.push([location, await send(file)]);
  }
  if (!data.length) return { request, check };
  request = {
    ...request,
    external_data: { ...request.external_data, ...Object.fromEntries(data) },
  };
  return { request, check: await api.post("check", request) };
}

function pickModel(files) {
  const onnx = files.filter(({ name }) => /\.onnx$/i.test(name));
  const candidates = [onnx, files.filter(isModel), files].find((list) => list.length) ?? [];
  if (candidates.length === 1) return candidates[0];
  const message = `Any of ${candidates.map(({ name }) => name).join(", ")} could be the model. Choose one, with its data files.`;
  throw new Problem({ title: "One model at a time", errors: [{ message }] });
}
