// Keeps the page up to date, and asks for the token where the service wants one.

import { call, hasToken, setToken } from "./api.js";
import { byId, empty, pill, show } from "./dom.js";
import { showClasses, showQuality } from "./model.js";
import { showDeadLetters, showService } from "./service.js";
import { offerTrial } from "./trial.js";

const PERIOD_MS = 2000;
const main = document.querySelector("main");
const pending = new Set();
let pulse = null;
let inspection;

function drawClasses() {
  if (inspection !== undefined) showClasses(inspection, pulse.status.quality, pulse.fields.length > 1);
}

function draw() {
  if (!pulse?.status) return;
  main.hidden = false;
  showService(pulse);
  showQuality(pulse.status.quality);
  offerTrial(pulse);
  showTrouble(pulse.trouble);
}

/** Old figures must not pass for live ones. */
function showTrouble(message) {
  show("trouble", message);
  byId("trouble").hidden = !message;
  main.classList.toggle("stale", Boolean(message));
  if (message) show("verdicts", pill("bad", "Out of date"));
}

function askForToken() {
  main.hidden = true;
  show("verdicts");
  showTrouble(null);
  byId("sign-in").hidden = false;
  show("token-problem", hasToken() && "That is not the token.");
  byId("token").focus();
}

/** A slow part holds up no other, and is not asked for again until it has answered. */
async function load(part, use, fail = (error) => show(part, empty(error.message))) {
  if (pending.has(part)) return;
  pending.add(part);
  await call(`dashboard/${part}`).then(use, fail).finally(() => pending.delete(part));
}

function refresh() {
  if (!byId("sign-in").hidden || (document.hidden && pulse)) return;
  load("pulse", (latest) => {
    pulse = latest;
    showTrouble(pulse.trouble);
    if (!pulse.status) return;
    draw();
    load("dead-letters", showDeadLetters);
    load("classes", (found) => {
      inspection = found;
      drawClasses();
    });
  }, (error) => {
    if (error.status === 401) return askForToken();
    if (pulse) pulse.trouble = error.message;
    showTrouble(error.message);
  });
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  if (!/^[!-~]+$/.test(token)) return show("token-problem", "A token is ASCII without spaces.");
  setToken(token);
  byId("token").value = "";
  byId("sign-in").hidden = true;
  refresh();
});
byId("filter").addEventListener("input", drawClasses);
window.addEventListener("resize", () => main.hidden || draw());
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, PERIOD_MS);
refresh();
