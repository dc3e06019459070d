// Taking a build elsewhere: its link and its files.

import { storedToken } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { problemPanel } from "../lib/widgets.js";

const KEEP_FILE_MS = 60_000;

/** `notes` is where a failure is told. */
export function downloadLink(selector, label, { api, path, filename, notes }) {
  const link = h(selector, { href: path.replace(/^\//, ""), download: filename }, label);
  // A link cannot carry a token. Without one, the browser streams the file to disk by itself.
  if (!storedToken()) return link;
  link.addEventListener("click", async (event) => {
    event.preventDefault();
    if (link.ariaBusy) return;
    Object.assign(link, { ariaBusy: "true", textContent: "Downloading…" });
    try {
      const href = URL.createObjectURL(await (await api.request("GET", link.href)).blob());
      h("a", { href, download: filename }).click();
      setTimeout(() => URL.revokeObjectURL(href), KEEP_FILE_MS);
    } catch (error) {
      fill(notes, problemPanel(error));
    }
    Object.assign(link, { ariaBusy: null, textContent: label });
  });
  return link;
}

export function copyLinkButton(notes) {
  const button = h(
    "button",
    { "aria-live": "polite", onclick, onblur: () => (button.textContent = "Copy link") },
    "Copy link",
  );
  async function onclick() {
    try {
      await navigator.clipboard.writeText(location.href);
      button.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from a page that came over plain HTTP.
      fill(
        notes,
        h(
          "div.notice",
          "The browser does not let this page copy. This is the link:",
          h("code", location.href),
        ),
      );
    }
  }
  return button;
}
