// Keeps the page current. The server renders everything; without this file, reloading does the same.

import { update } from "./morph.js";

const INTERVAL_MS = 5000;
const READING_MS = 1000; // While the daemon still reads a Secret's details.
const TIMEOUT_MS = 20000;
const TYPING_MS = 200;
const UNAUTHORIZED = 401;

const byId = (id) => document.getElementById(id);

let timer;
let typing;
let request;

function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

async function load(signal) {
  // A URL with `user:token@` cannot be fetched. The browser sends those credentials by itself.
  const url = location.origin + location.pathname + location.search;
  const headers = { "X-Requested-With": "fetch" }; // So a refused token opens no login dialog.
  const response = await fetch(url, { cache: "no-store", headers, signal });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || !page.getElementById("fleet")) {
    throw new Error("The daemon is not serving this page", { cause: response.status });
  }
  return page;
}

function showOutage(status) {
  const cause =
    status === UNAUTHORIZED
      ? "The daemon no longer accepts your token. Reload the page to sign in again."
      : `The daemon is not answering${status ? ` (HTTP ${status})` : ""}. Retrying…`;
  say("outage", `${cause} What you see is from ${byId("as-of").textContent}.`);
  document.querySelector("h1").textContent = "The current state is unknown";
  document.title = `${status === UNAUTHORIZED ? "Signed out" : "Not answering"} · secret-reconciler`;
}

function refreshLater(elapsed) {
  const least = document.querySelector("[data-reading]") ? READING_MS : INTERVAL_MS;
  // A fleet that is slow to render is asked less often.
  const pause = Math.min(Math.max(least, 10 * elapsed), 30000);
  timer = setTimeout(() => document.hidden || refresh(), pause);
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  const deadline = setTimeout(() => mine.abort(), TIMEOUT_MS);
  const started = performance.now();
  try {
    const page = await load(mine.signal);
    if (mine !== request) return;
    update(byId("fleet"), page.getElementById("fleet"));
    document.title = page.title;
    say("outage", "");
  } catch (error) {
    if (mine !== request) return;
    showOutage(error.cause);
  } finally {
    clearTimeout(deadline);
  }
  refreshLater(performance.now() - started);
}

async function filter() {
  const query = new URLSearchParams([...new FormData(byId("filter"))].filter(([, value]) => value));
  const before = new URLSearchParams(location.search);
  // What is above the grid stays as it is, so that nothing jumps.
  for (const name of ["secret", "troubles"]) {
    if (before.has(name)) query.set(name, before.get(name));
  }
  // Relative, since an absolute URL would have to repeat any `user:token@`.
  history.replaceState(null, "", `?${query}${location.hash}`);
  await refresh();
  say("announcement", byId("matches").textContent);
}

// Back and Forward can change the URL without loading the page again.
function followUrl() {
  clearTimeout(typing);
  const query = new URLSearchParams(location.search);
  for (const field of byId("filter").querySelectorAll("[name]")) {
    field.value = query.get(field.name) ?? "";
  }
  refresh();
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // Plain HTTP beyond loopback has no clipboard.
  }
  say("announcement", button.textContent);
}

byId("filter").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(filter, TYPING_MS);
});
byId("filter").addEventListener("submit", (event) => {
  event.preventDefault();
  filter();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("form")) return;
  event.preventDefault();
  byId("filter").elements.q.focus();
});
document.addEventListener("click", ({ target }) => target.matches(".copy") && copy(target));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("popstate", followUrl);
addEventListener("pageshow", ({ persisted }) => persisted && followUrl());
document.documentElement.classList.add("scripted");
refreshLater(0);
