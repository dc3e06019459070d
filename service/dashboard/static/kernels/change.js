// What a refresh changed, and what failed.

import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { stateChip } from "../lib/widgets.js";

export function changeNotice({ generation, added, changed, removed, errors, changes }, open) {
  const link = (name) =>
    name.startsWith("engine:")
      ? h("code", name)
      : h("button.link", { onclick: () => open(name) }, name);
  const line = (state, names, show) =>
    names.length > 0 && h("div.row", stateChip(state), names.map(show));
  const isSame = added.length + changed.length + removed.length === 0;
  const failures = errors.length ? ` The plug-ins have ${plural(errors.length, "error")}.` : "";
  return h(
    errors.length ? "div.notice.warn" : "div.notice",
    { role: "status" },
    h("strong", isSame ? "Nothing changed." : `Now at generation ${generation}.`, failures),
    line("added", added, link),
    line("changed", changed, link),
    h(
      "ul",
      changes
        .filter(({ differences }) => differences.length)
        .map(({ name, compatible, differences }) =>
          h("li", `${name}${compatible ? "" : " (not compatible)"}: ${differences.join("; ")}`),
        ),
    ),
    line("removed", removed, (name) => h("span", name)),
    errors.map(({ file, message }) =>
      h("div", stateChip("failed"), " ", message.includes(file) ? message : `${file}: ${message}`),
    ),
  );
}
