// The OpenAPI document, for reading.

import { operationEntry, schemaEntry } from "../docs/entries.js";
import { h } from "../lib/dom.js";
import { card, empty, pageHead } from "../lib/widgets.js";

export async function docsPage({ api, signal }) {
  const { info, paths, components } = await api.get("openapi.json");
  const operations = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({
      ...operation,
      path,
      method: method.toUpperCase(),
    })),
  );
  const groups = [...Map.groupBy(operations, (operation) => operation.tags?.[0] ?? "other")].map(
    ([tag, own]) => [tag, own.map(operationEntry)],
  );
  const schemas = Object.entries(components.schemas).sort(([a], [b]) => a.localeCompare(b));
  groups.push(["schemas", schemas.map(schemaEntry)]);
  const sections = groups.map(([tag, entries]) =>
    Object.assign(card(tag, "", entries), { id: tag }),
  );
  const nothing = h(
    "div.card",
    { hidden: true },
    empty("Nothing matches", "Search by path, field or any word."),
  );

  function oninput({ target }) {
    const wanted = target.value.trim().toLowerCase();
    groups.forEach(([, entries], index) => {
      for (const entry of entries) entry.hidden = !entry.textContent.toLowerCase().includes(wanted);
      sections[index].hidden = entries.every((entry) => entry.hidden);
    });
    nothing.hidden = sections.some((section) => !section.hidden);
  }
  const search = h("input", {
    type: "search",
    placeholder: "Search the API",
    "aria-label": "Search the API",
    oninput,
  });

  function openLinked() {
    const entry = groups
      .flatMap(([, entries]) => entries)
      .find(({ id }) => `#${id}` === location.hash);
    if (!entry) return;
    search.value = "";
    oninput({ target: search });
    entry.open = true;
    entry.scrollIntoView();
  }
  addEventListener("hashchange", openLinked, { signal });
  openLinked();

  const contents = h(
    "nav",
    { "aria-label": "Contents" },
    groups.map(([tag]) => h("a", { href: `#${tag}` }, tag)),
  );
  return [
    pageHead(
      "API",
      `${info.summary}. Every error is application/problem+json.`,
      search,
      h("a.button", { href: "openapi.json" }, "openapi.json"),
    ),
    h("div.reference", contents, h("div.stack", sections, nothing)),
  ];
}
