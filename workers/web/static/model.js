// Whether the model is any good, and what it has learned.

import { overTime, reliability } from "./charts.js";
import { bar, bars, byId, counted, empty, html, note, percent, show, table, theirs, whole } from "./dom.js";

const CLASSES_SHOWN = 200;
const UNSCORED = "Shown once labeled events arrive for a model that has learned some.";

export function showQuality(quality) {
  const history = quality?.history ?? [];
  const lowest = Math.min(0.8, ...history.flatMap((point) => [point.accuracy, point.macro_f1]));
  const floor = Math.floor(lowest * 5) / 5;
  overTime("accuracy", history, { accuracy: "accuracy", "macro F1": "macro_f1" }, {
    format: percent,
    tickFormat: (tick) => percent(tick, 0),
    ticks: [0, 1, 2, 3, 4].map((step) => floor + (step * (1 - floor)) / 4),
    nothing: UNSCORED,
  });
  if (!quality) return ["reliability", "confusions"].forEach((id) => show(id, empty("Nothing scored yet.")));
  reliability("reliability", quality.reliability, quality.ece);
  const rows = quality.confusions.map(({ label, predicted, rows }) =>
    [[theirs(label), note(" → "), theirs(predicted)], whole(rows), rows / quality.confusions[0].rows]);
  show("confusions", rows.length ? bars(rows) : empty(`No mistake in the last ${whole(quality.rows)}.`));
}

export function showClasses(inspection, quality, manyFields) {
  if (!inspection) {
    show("warnings");
    return show("classes", empty("Nothing learned yet. Teach the first label here, or POST to /learn."));
  }
  const classes = inspection.classes.toSorted((a, b) => b.weight - a.weight);
  const total = classes.reduce((sum, view) => sum + view.weight, 0);
  const sought = byId("filter").value.trim().toLowerCase();
  const found = classes.filter((view) =>
    [view.label, ...view.features.map((telling) => telling.feature)].some((text) => text.toLowerCase().includes(sought)));
  // A label may be any text, such as "constructor".
  const scores = new Map(Object.entries(quality?.classes ?? {}));
  const rows = found.slice(0, CLASSES_SHOWN).map((view) => [
    theirs(view.label, { class: "name" }),
    [percent(view.weight / total), bar(view.weight / classes[0].weight)],
    scores.get(view.label)?.rows ? scores.get(view.label).f1.toFixed(2) : "–",
    html("div", { class: "chips" }, view.features.map(({ field, feature }) =>
      html("span", { class: "chip" }, manyFields && note(theirs(field), " "), theirs(feature)))),
  ]);
  show("classes",
    rows.length ? table(["Class", "Share", "F1", "Most telling features"], rows, [2]) : empty("Nothing matches."),
    found.length > rows.length && note(`and ${whole(found.length - rows.length)} smaller ones, which the search finds`));
  show("labels", classes.slice(0, 1000).map((view) => html("option", { value: view.label })));

  const warnings = inspection.warnings.slice(0, CLASSES_SHOWN).map((warning) => html("p", {}, theirs(warning)));
  const opened = byId("warnings").querySelector("details")?.open ? { open: "" } : {};
  show("warnings", warnings.length > 2
    ? html("details", opened, html("summary", {}, counted(inspection.warnings.length, "warning")), warnings) : warnings);
}
