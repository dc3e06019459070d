// Choosing files. They can be dropped anywhere on the page.

import { h } from "../lib/dom.js";

export function dropZone({ signal, onFiles, onExample }) {
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  picker.addEventListener("change", () => {
    if (picker.files.length) onFiles([...picker.files]);
    // So that the same file, edited, can be chosen again.
    picker.value = "";
  });
  const zone = h(
    "div.drop",
    h("h2", "Drop an ONNX or graph JSON file here"),
    h("p.muted", "If the model keeps its weights in external data files, drop them with it."),
    h(
      "div.row",
      h("button.primary", { onclick: () => picker.click() }, "Choose a file"),
      h("button", { onclick: onExample }, "Try the example"),
    ),
    picker,
  );
  function onDrag(event) {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") onFiles([...event.dataTransfer.files]);
  }
  for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, onDrag, { signal });
  return zone;
}
