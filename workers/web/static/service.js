// Whether the service is keeping up: the verdicts, the figures, the charts over time and the workers.

import { overTime } from "./charts.js";
import { clock, compact, counted, duration, empty, html, note, percent, pill, show, table, theirs, whole } from "./dom.js";

const ROLES = ["trainer", "merger", "scorer", "web"];
const STATE_TONES = { active: "good", waiting: "warn", stuck: "bad" };
const TREND_POINTS = 15;
const RECENT_DRIFT_S = 300;

/** Behind means a backlog all through the last half minute, of more than a few seconds' work. */
function backlog(history, lag, rate) {
  const recent = history.slice(-TREND_POINTS), first = recent[0], last = recent.at(-1);
  if (!recent.every((point) => point[lag] > 0) || last[lag] <= 5 * last[rate] || recent.length < 3) return null;
  return last[lag] < first[lag] ? pill("warn", "Catching up") : pill("bad", "Falling behind");
}

function pace({ status, history }) {
  // Workers that started with the service take a moment to sign in.
  if (history.length < 2) return pill("", "Starting");
  const running = new Set(status.workers.map((worker) => worker.role));
  const needed = ["trainer", "merger", ...(status.event_lag ? ["scorer"] : [])];
  const missing = needed.filter((role) => !running.has(role));
  if (missing.length) return pill("bad", `No ${missing.join(" or ")} is running`);
  if (status.workers.some((worker) => worker.state === "stuck")) return pill("bad", "A worker is stuck");
  return backlog(history, "lag", "learned_per_s") ?? backlog(history, "unmerged_deltas", "merged_per_s")
    ?? backlog(history, "event_lag", "answered_per_s") ?? pill("good", "Keeping up");
}

function soundness({ status: { examples, quality }, now_s }) {
  if (!examples) return pill("", "Nothing learned yet");
  if (!quality || quality.rows < 100) return pill("", "Too few labels to judge");
  const sinceDriftS = now_s - (quality.last_drift_s ?? 0);
  if (quality.drift || sinceDriftS < RECENT_DRIFT_S) return pill("warn", `Drift ${duration(Math.round(sinceDriftS))} ago`);
  return quality.accuracy > quality.baseline ? pill("good", "No drift") : pill("warn", "No better than the commonest label");
}

function tiles({ status, history, now_s }) {
  const { quality } = status, latest = history.at(-1);
  const figures = [
    ["Accuracy", quality ? percent(quality.accuracy) : "–",
      quality ? `baseline ${percent(quality.baseline, 0)}, last ${whole(quality.rows)}` : "no labels scored yet"],
    ["Examples", whole(status.examples), `in ${counted(Object.keys(status.classes).length, "class", "classes")}`],
    ["Features", whole(status.features), status.pruned_features ? `${compact(status.pruned_features)} pruned for room`
      : status.max_cells ? `${percent(status.cells / status.max_cells)} of the budget` : "none yet"],
    ["Version", whole(status.version), status.updated_s ? `${duration(Math.round(now_s - status.updated_s))} old` : "none yet"],
    ["Lag", whole(latest.lag + latest.event_lag), "messages waiting"],
    ["Dead letters", whole(status.dead_letters), "labeled events refused"],
  ];
  show("tiles", figures.map(([name, figure, detail]) =>
    html("div", {}, html("dt", {}, name), html("dd", { class: "figure" }, figure), html("dd", { class: "note" }, detail))));
}

function workers({ status, now_s }) {
  const sorted = status.workers.toSorted((a, b) => ROLES.indexOf(a.role) - ROLES.indexOf(b.role) || a.started_s - b.started_s);
  const rows = sorted.map((worker) => [
    html("span", { class: "name" }, worker.role),
    pill(STATE_TONES[worker.state] ?? "", worker.state),
    note(theirs(worker.host), ` · ${worker.pid}`),
    `${compact(Math.round(worker.per_s))}/s`,
    worker.version ? whole(worker.version) : "–",
    duration(Math.round(now_s - worker.started_s)),
  ]);
  show("workers", rows.length ? table(["Role", "State", "Process", "Rate", "Version", "Up"], rows, [3, 4, 5]) : empty("No worker is running."));
}

function snapshots({ snapshots, pinned }) {
  const entries = snapshots.toSorted((a, b) => b.created_s - a.created_s).map((snapshot) =>
    html("li", {},
      html("div", { class: "spread" }, theirs(snapshot.name, { class: "name" }), snapshot.name === pinned && pill("warn", "pinned")),
      note(`version ${whole(snapshot.version)} · ${counted(snapshot.examples, "example")} · ${clock(snapshot.created_s)}`)));
  show("snapshots", entries.length ? html("ul", { class: "entries" }, entries)
    : empty(html("span", {}, "None yet. Take one with", html("br"), html("code", {}, "streamnb model snapshot"))));
}

export function showService(pulse) {
  const { status, history } = pulse;
  document.title = `${status.model} · streamnb`;
  show("model", status.model);
  show("verdicts", pace(pulse), soundness(pulse), status.pinned && pill("warn", ["Pinned to ", theirs(status.pinned)]));
  tiles(pulse);
  const counts = { format: whole, tickFormat: compact, least: 10 };
  overTime("throughput", history, { learned: "learned_per_s", answered: "answered_per_s" }, counts);
  overTime("lag", history, { labeled: "lag", events: "event_lag" }, counts);
  overTime("freshness", history, { "model age": "age_s" }, { format: duration, least: 1, nothing: "There is no model yet." });
  workers(pulse);
  snapshots(status);
}

export function showDeadLetters(letters) {
  const entries = letters.map((letter) =>
    html("li", {},
      html("div", { class: "spread" }, theirs(letter.reason), html("span", { class: "note", title: letter.topic }, clock(letter.time_s))),
      html("code", { title: letter.excerpt }, letter.excerpt)));
  show("dead-letters", entries.length ? html("ul", { class: "entries" }, entries) : empty("No message has been refused."));
}
