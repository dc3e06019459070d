// The options of a compile, with a field for each size that the file leaves open.

import { Problem } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { card, field, firstFew, portList, problemPanel, section, select } from "../lib/widgets.js";

const SHOWN_FILES = 12;
const OWN_FIELDS = ["name", "target", "precision", "dims", "shapes"];
const ASKED_BY_THE_FORM = ["unbound_dimension", "missing_external_data"];
const SHAPE = String.raw`\s*\[?\s*(\d+([\s,x×]+\d+)*)?\s*\]?\s*`;

/** `compile(options)` does the work, and `outcome` is where a refusal shows. */
export function optionsForm({ request, check }, { targets, schema, compile, outcome }) {
  const given = { ...check.file_options, ...request.options };
  const dims = dimensionInputs(check, given);
  const shapes = shapeInputs(check, given);
  const choose = (name, values) =>
    select(
      { name },
      values.map((value) => [value, value]),
      given[name] ?? schema.properties[name].default,
    );
  const target = choose(
    "target",
    targets.map(({ name }) => name),
  );
  const precision = choose("precision", schema.properties.precision.enum);
  const title = h("input", { placeholder: check.name, value: given.name });
  const others = Object.entries(request.options ?? {}).filter(
    ([name]) => !OWN_FIELDS.includes(name),
  );
  const more = h(
    "textarea",
    {
      rows: 4,
      spellcheck: "false",
      placeholder: '{"max_streams": 1, "exclude_engines": ["aicpu"]}',
    },
    others.length > 0 && JSON.stringify(Object.fromEntries(others), null, 2),
  );
  const submit = h("button.primary", { disabled: check.external_data.length > 0 }, "Compile");

  function options() {
    const extra = parseOptions(more.value);
    const sizes = {
      dims: [...dims].map(([name, input]) => [name, input.valueAsNumber]),
      shapes: [...shapes].map(([name, input]) => [
        name,
        (input.value.match(/\d+/g) ?? []).map(Number),
      ]),
    };
    const chosen = {
      ...(title.value && { name: title.value }),
      target: target.value,
      precision: precision.value,
      ...extra,
    };
    for (const [option, entries] of Object.entries(sizes)) {
      if (entries.length)
        chosen[option] = { ...given[option], ...Object.fromEntries(entries), ...extra[option] };
    }
    return chosen;
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (submit.disabled) return;
    submit.disabled = true;
    try {
      findings?.remove();
      await compile(options());
    } catch (error) {
      fill(outcome, problemPanel(error));
    }
    submit.disabled = false;
  }

  const findings = findingsPanel(check);
  const sizeFields = [
    ...[...dims].map(([name, input]) => field(name, input)),
    ...[...shapes].map(([name, input]) => field(`Shape of ${name}`, input)),
  ];
  const body = h(
    "div.padded.stack",
    missingData(check),
    findings,
    section("Inputs", portList(check.inputs)),
    h(
      "div.fields",
      sizeFields,
      field("Target", target),
      field("Precision", precision),
      field("Name", title),
    ),
    h(
      "details",
      { open: others.length > 0 },
      h("summary.muted", "More options"),
      field(
        h(
          "span",
          "As JSON; see ",
          h("a", { href: "docs#schema-Options", target: "_blank" }, "Options"),
        ),
        more,
      ),
    ),
    h("div.row", submit),
  );
  return h(
    "form",
    { onsubmit },
    card(check.name || "unnamed", request.onnx ? "ONNX" : "Graph JSON", body),
  );
}

/** A size that gears or whole shapes settle is not asked for. */
function dimensionInputs({ dims, unbound }, given) {
  const asked = Object.entries(dims).filter(
    ([name]) => unbound.dims.includes(name) || Object.hasOwn(given.dims ?? {}, name),
  );
  return new Map(
    asked.map(([name, value]) => [
      name,
      h("input", { type: "number", min: 0, required: true, value }),
    ]),
  );
}

function shapeInputs({ inputs, unbound }, given) {
  const known = new Map(Object.entries(given.shapes ?? {}));
  const asked = inputs.filter(({ name }) => unbound.shapes.includes(name) || known.has(name));
  return new Map(
    asked.map(({ name, shape }) => {
      const placeholder = shape?.map((size) => size ?? "?").join(", ");
      const value = known.has(name) && String(known.get(name)).replaceAll(",", ", ");
      // An input of unknown rank may be a scalar, which has no sizes.
      return [
        name,
        h("input", {
          required: shape?.length > 0,
          pattern: SHAPE,
          title: "Sizes, such as 1, 3, 224, 224",
          placeholder,
          value,
        }),
      ];
    }),
  );
}

function parseOptions(text) {
  let [options, cause] = [null, "They must be one object, in braces."];
  try {
    options = JSON.parse(text.trim() || "{}");
  } catch (error) {
    cause = error.message;
  }
  if (options?.constructor === Object) return options;
  throw new Problem({
    title: "The further options are not a JSON object",
    errors: [{ message: cause }],
  });
}

function missingData({ external_data }) {
  if (!external_data.length) return null;
  const names = firstFew(external_data, SHOWN_FILES, (location) => h("code", location));
  return h(
    "div.notice.warn",
    { role: "alert" },
    h("strong", "The model's weights are in other files. Drop or choose these too:"),
    names,
  );
}

function findingsPanel({ blockers }) {
  const errors = blockers.filter(({ code }) => !ASKED_BY_THE_FORM.includes(code));
  return errors.length
    ? problemPanel(new Problem({ title: "As it stands, this will not compile", errors }))
    : null;
}
