// How engines are shown.

import { h } from "./dom.js";

const BUILT_IN = ["custom", "aicore", "vector", "aicpu", "host_cpu", "local"];

/** The name of the engine's colour in theme.css. */
export function engineColor(engine) {
  if (engine == null) return "removed";
  return BUILT_IN.includes(engine) ? engine : "other";
}

export const isFallback = (engine) => engine === "aicpu" || engine === "host_cpu";

export const tint = (color) => ({ "--tint": `var(--${color})` });

export function engineChip(engine, label = engine ?? "removed") {
  return h("span.chip", { style: tint(engineColor(engine)) }, label);
}

export function sortEngines(engines) {
  const rank = (engine) => (engine == null ? BUILT_IN.length : BUILT_IN.indexOf(engine));
  return [...new Set(engines)].sort((a, b) => rank(a) - rank(b));
}
