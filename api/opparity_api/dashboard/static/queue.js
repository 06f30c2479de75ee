// Keeps the queue's page current, unless its reader has paused it.
import { fetchPage, patchPage } from "./live.js";

const EVERY_MS = 2000;
const pause = document.getElementById("pause");
const freshness = document.getElementById("freshness");
let paused = false;

async function refresh() {
  const { page, reply } = await fetchPage("/queue");
  if (paused) return;
  if (!page.getElementById("live")) return say(`Out of date: ${reply.redirected ? "reload to sign in again" : `the server answers ${reply.status}`}`);
  patchPage(page);
  say("Refreshes by itself");
}

function say(text) {
  if (freshness.textContent !== text) freshness.textContent = text;
  freshness.classList.toggle("warning", text.startsWith("Out of date"));
}

async function tick() {
  if (!paused && !document.hidden) await refresh().catch(() => say("Out of date: the server is not answering"));
  setTimeout(tick, EVERY_MS);
}

pause.hidden = false;
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  say(paused ? "Paused" : "Refreshes by itself");
});
say("Refreshes by itself");
setTimeout(tick, EVERY_MS);
