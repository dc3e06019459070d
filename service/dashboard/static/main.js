// The shell: who is signed in, and which page shows.

import { readAddress } from "./lib/address.js";
import { Api, forgetToken, storedToken } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { setUpTheme } from "./lib/theme.js";
import { empty, load, pageHead } from "./lib/widgets.js";
import { buildPage } from "./pages/build.js";
import { buildsPage } from "./pages/builds.js";
import { compilePage } from "./pages/compile.js";
import { docsPage } from "./pages/docs.js";
import { farmPage } from "./pages/farm.js";
import { kernelsPage } from "./pages/kernels.js";
import { signInPage } from "./pages/sign-in.js";

/** A page is an async function from its context to its content. */
const PAGES = new Map([
  ["compile", compilePage],
  ["builds", (context) => (context.id ? buildPage : buildsPage)(context)],
  ["kernels", kernelsPage],
  ["farm", farmPage],
]);

const main = document.querySelector("main");
const account = document.querySelector("#account");
const isDocs = location.pathname.endsWith("/docs");
let visit = new AbortController();
let me = null;

async function identify(api) {
  const { needs_token } = await api.get("access");
  if (needs_token && !storedToken()) return null;
  const identity = await api.get("whoami");
  const signOutButton = h("button.quiet", { onclick: signOut }, "Sign out");
  fill(
    account,
    needs_token && [h("span.muted", `${identity.name} · ${identity.role}`), signOutButton],
  );
  return identity;
}

function signOut() {
  forgetToken();
  me = null;
  fill(account);
  show();
}

async function content(page, context) {
  if (isDocs) return docsPage(context);
  me ??= await identify(context.api);
  if (!me) return signInPage(context, show);
  if (PAGES.has(page)) return PAGES.get(page)({ ...context, me });
  return [
    pageHead("Not found", ""),
    empty("There is no such page", "Choose one from the bar above."),
  ];
}

async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const address = readAddress();
  const page = isDocs ? "docs" : address.page || "compile";
  for (const link of document.querySelectorAll("[data-page]")) {
    link.ariaCurrent = link.dataset.page === page ? "page" : null;
  }
  await load(main, () => content(page, { ...address, signal, api: new Api(signal) }));
  if (signal.aborted) return;
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  if (isDocs) document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

function focusSearch(event) {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
}

setUpTheme(document.querySelector("#theme"));
document.querySelector("#skip").addEventListener("click", () => main.focus());
addEventListener("keydown", focusSearch);
addEventListener("unauthenticated", () => (me || storedToken()) && signOut());
if (!isDocs) addEventListener("hashchange", show);
show();
