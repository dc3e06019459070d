// One operation, or one schema, of an OpenAPI document.

import { h, prose } from "../lib/dom.js";
import { tint } from "../lib/engines.js";
import { table } from "../lib/widgets.js";

const METHOD_COLORS = { POST: "good", PUT: "warn", DELETE: "bad" };

const joined = (parts, separator) =>
  parts.flatMap((part, index) => (index ? [separator, part] : [part]));

/** A type in short, with links to the schemas that it names. */
function typeOf(schema) {
  if (schema?.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return h("a", { href: `#schema-${name}` }, name);
  }
  const choices = schema?.anyOf ?? schema?.oneOf;
  if (choices) return joined(choices.map(typeOf), " | ");
  if (schema?.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema?.const !== undefined) return JSON.stringify(schema.const);
  if (schema?.prefixItems) return ["[", joined(schema.prefixItems.map(typeOf), ", "), "]"];
  if (schema?.type === "array") return ["list[", typeOf(schema.items), "]"];
  if (schema?.properties) {
    return [
      "{",
      joined(
        Object.entries(schema.properties).map(([name, own]) => [name, ": ", typeOf(own)]),
        ", ",
      ),
      "}",
    ];
  }
  if (schema?.type === "object") return ["map[", typeOf(schema.additionalProperties), "]"];
  return schema?.format ?? schema?.type ?? "any";
}

function fieldRow(name, schema, isRequired, description = schema?.description) {
  const given = schema?.default == null ? "optional" : h("code", JSON.stringify(schema.default));
  return [
    h("code", name),
    h("code", typeOf(schema)),
    isRequired ? "required" : h("span.muted", given),
    prose(description),
  ];
}

const contentLines = (content = {}) =>
  Object.entries(content).map(([media, { schema }]) =>
    h("div", h("code", typeOf(schema)), " ", h("span.muted.small", media)),
  );

export function operationEntry({
  method,
  path,
  operationId,
  description = "",
  parameters,
  requestBody,
  responses,
  security,
}) {
  const [gist, ...details] = description.split("\n\n");
  const parameterRows = parameters?.map((own) =>
    fieldRow(`${own.name} (${own.in})`, own.schema, own.required, own.description),
  );
  const answerRows = Object.entries(responses).map(([status, answer]) => [
    h("code", status),
    answer.description,
    contentLines(answer.content),
  ]);
  const chip = h("span.chip", { style: tint(METHOD_COLORS[method] ?? "accent") }, method);
  return h(
    "details.entry",
    { id: operationId },
    h("summary", chip, h("code", path), h("span.muted", prose(gist))),
    h(
      "div.stack",
      details.map((paragraph) => h("p", prose(paragraph))),
      security && h("p.muted", prose("Where tokens are on, send `Authorization: Bearer TOKEN`.")),
      parameterRows && table(["Parameter", "Type", "Default", "Meaning"], parameterRows),
      requestBody && h("div", h("h3", "Body"), contentLines(requestBody.content)),
      table(["Status", "Meaning", "Body"], answerRows),
    ),
  );
}

export function schemaEntry([name, schema]) {
  const rows = Object.entries(schema.properties ?? {}).map(([field, own]) =>
    fieldRow(field, own, schema.required?.includes(field)),
  );
  return h(
    "details.entry",
    { id: `schema-${name}` },
    h("summary", h("code", name), h("span.muted", prose(schema.description))),
    h(
      "div",
      rows.length
        ? table(["Field", "Type", "Default", "Meaning"], rows)
        : h("code", typeOf(schema)),
    ),
  );
}
