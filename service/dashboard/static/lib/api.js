// The public API, with the user's token. Paths are relative, so a proxy may add a prefix.

const TOKEN_KEY = "npuforge.token";

/** A refusal by the service, or a failure to reach it (status 0). */
export class Problem extends Error {
  constructor({ title, status = 0, errors = [] }) {
    super(title);
    this.status = status;
    this.errors = errors;
  }
}

export const storedToken = () =>
  sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);

export function storeToken(token, { lasting }) {
  forgetToken();
  (lasting ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
}

export function forgetToken() {
  localStorage.removeItem(TOKEN_KEY);
  sessionStorage.removeItem(TOKEN_KEY);
}

function unreachable() {
  const message = "Check that it is running, and that this machine can reach it.";
  return new Problem({ title: "The service does not answer", errors: [{ message }] });
}

function refusal(status, type, text) {
  if (status === 401) dispatchEvent(new Event("unauthenticated"));
  if (type?.includes("problem+json")) return new Problem(JSON.parse(text));
  return new Problem({ title: `The service answered with status ${status}`, status });
}

/** A client whose requests end when `signal` does, which is when the user leaves the page. */
export class Api {
  constructor(signal, token = storedToken()) {
    this.signal = signal;
    this.credentials = token ? { Authorization: `Bearer ${token}` } : {};
  }

  async request(method, path, { json, headers } = {}) {
    const response = await fetch(path, {
      method,
      signal: this.signal,
      headers: {
        ...this.credentials,
        ...(json && { "Content-Type": "application/json" }),
        ...headers,
      },
      body: json && JSON.stringify(json),
    }).catch((error) => {
      throw this.signal.aborted ? error : unreachable();
    });
    if (response.ok) return response;
    throw refusal(response.status, response.headers.get("Content-Type"), await response.text());
  }

  async get(path, query = {}) {
    const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
    return (await this.request("GET", given.size ? `${path}?${given}` : path)).json();
  }

  async post(path, json, headers) {
    return (await this.request("POST", path, { json, headers })).json();
  }

  /** Server-sent events. EventSource cannot send a token. */
  async *events(path) {
    const reader = (await this.request("GET", path)).body
      .pipeThrough(new TextDecoderStream())
      .getReader();
    for (let pending = ""; ;) {
      // A stream that breaks has ended: callers tell that from the last event.
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      if (done) return;
      const lines = (pending + value).split("\n");
      pending = lines.pop();
      for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
    }
  }

  /** Store a file as a blob and give its digest. Only XMLHttpRequest tells an upload's progress. */
  upload(file, onProgress) {
    return new Promise((resolve, reject) => {
      const request = new XMLHttpRequest();
      request.open("POST", "blobs");
      const headers = { ...this.credentials, "Content-Type": "application/octet-stream" };
      for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
      request.upload.onprogress = (event) => onProgress(event.loaded);
      request.onerror = () => reject(unreachable());
      request.onabort = () => reject(this.signal.reason);
      request.onload = () => {
        const { status, responseText } = request;
        if (status < 300) resolve(JSON.parse(responseText).digest);
        else reject(refusal(status, request.getResponseHeader("Content-Type"), responseText));
      };
      this.signal.addEventListener("abort", () => request.abort());
      request.send(file);
    });
  }
}
