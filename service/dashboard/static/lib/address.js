// The address holds the page and what is chosen on it, so that a link shows the same to another.

export function readAddress() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [page, id] = path.split("/");
  return { page, id, query: new URLSearchParams(query) };
}

/** Note choices in the address, with no reload and no entry in the history. */
export function remember(choices) {
  const { query } = readAddress();
  for (const [name, value] of Object.entries(choices)) {
    if (value == null || value === "") query.delete(name);
    else query.set(name, value);
  }
  history.replaceState(null, "", location.hash.split("?")[0] + (query.size ? `?${query}` : ""));
}

export const buildAddress = (modelId) => `#/builds/${modelId}`;
