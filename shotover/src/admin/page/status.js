// Fetches status.json once a second, draws it, and acts on the reader's clicks.

import { patchChildren } from "./dom.js";
import { age, clock, joined, plural } from "./format.js";
import { sections } from "./sections.js";
import { view } from "./table.js";

const REFRESH_MS = 1000;
const FETCH_TIMEOUT_MS = 3000;

let latest = null;
let fetchedAt = null;
let failure = null;
let isPaused = false;

function verdict() {
  if (failure) return ["bad", failure];
  const all = latest.clusters.flatMap((cluster) => cluster.nodes);
  const down = all.filter((node) => !node.is_up).length;
  if (latest.is_draining) return ["warn", "Draining"];
  if (down > 0) return ["bad", `${down} of ${plural(all.length, "node")} down`];
  return all.length > 0 ? ["good", `${plural(all.length, "node")} up`] : ["warn", "No node is known"];
}

function setText(id, text) {
  const part = document.getElementById(id);
  // A screen reader would announce every write.
  if (part.textContent !== text) part.textContent = text;
}

function draw() {
  if (!latest && !failure) return;
  const [tone, text] = verdict();
  document.getElementById("state").className = `pill ${tone}`;
  setText("state", text);
  if (!latest) return;
  setText("stale", failure || isPaused ? `Not live: these figures are from ${clock(fetchedAt)}.` : "");
  setText("about", joined(location.host, `version ${latest.version}`, `up for ${age(latest.uptime_seconds)}`));
  document.querySelector("main").classList.toggle("stale", failure !== null);
  patchChildren(document.querySelector("main"), sections(latest));
}

async function refresh() {
  if (!isPaused && !(document.hidden && latest)) {
    try {
      // A relative address would take along any password in the page's own, which fetch refuses.
      const address = new URL("status.json", location.origin + location.pathname);
      const response = await fetch(address, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
      failure = response.status === 401 ? "The proxy wants another token" : null;
      if (!failure) [latest, fetchedAt] = [await response.json(), new Date()];
    } catch {
      failure = "The proxy does not answer";
    }
  }
  setTimeout(refresh, REFRESH_MS);
  draw();
}

const actions = {
  sort(button, state) {
    [state.isReversed, state.sort] = [state.sort === button.value && !state.isReversed, button.value];
  },
  showAll(_, state) {
    state.showsAll = !state.showsAll;
  },
  open(button, state) {
    if (!state.opened.delete(button.value)) state.opened.add(button.value);
  },
  pause(button) {
    isPaused = !isPaused;
    button.setAttribute("aria-pressed", isPaused);
  },
  copy(button) {
    // navigator.clipboard exists only on HTTPS and localhost.
    getSelection().selectAllChildren(button.previousSibling);
    setText("copied", document.execCommand("copy") ? `Copied ${button.value}` : "Selected. Press Ctrl+C.");
    setTimeout(() => setText("copied", ""), 3000);
  },
};

document.addEventListener("click", ({ target }) => {
  const action = actions[target.dataset?.action];
  action?.(target, view(target.closest("section")?.id));
  if (action) draw();
});
document.addEventListener("input", ({ target }) => {
  view(target.closest("section").id).filter = target.value;
  draw();
});
refresh();
