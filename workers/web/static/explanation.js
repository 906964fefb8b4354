// A prediction, with the words that counted marked in the event's own text.

import { bars, counted, html, note, percent, theirs } from "./dom.js";

const CHIPS_SHOWN = 8;
const WORD = /[\p{L}\p{N}\p{M}_]/u;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Bopomofo}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}ー]/u;
const GRAPHEMES = new Intl.Segmenter();

// Features are named in folded text. Going through upper case folds "ß" and "ς" as the tokeniser does.
const folded = (text) => [...text.normalize("NFKC").toUpperCase()].map((c) => c.toLowerCase()).join("").replace(/\p{Cf}|\p{VS}/gu, "");

/** Words, single characters and the spaces between them, which together are the text. */
function pieces(text) {
  const found = [];
  let inWord = false;
  for (const { segment } of GRAPHEMES.segment(text)) {
    const first = String.fromCodePoint(segment.codePointAt(0));
    const continues = WORD.test(first) && !UNSPACED.test(first);
    if (continues && inWord) found[found.length - 1] += segment;
    else found.push(segment);
    inWord = continues;
  }
  return found;
}

const tokensOf = (text) => pieces(text).filter((piece) => piece.trim()).map(folded);
const side = (weight) => (weight > 0 ? "for" : "against");
const signed = (weight) => `${weight > 0 ? "+" : "−"}${Math.abs(weight).toFixed(2)}`;

/** A pair's weight is shared between its words. */
function passage(text, contributions) {
  const parts = pieces(text).map((piece) => ({ piece, token: folded(piece), weight: 0 }));
  const words = parts.filter((part) => part.piece.trim());
  for (const { feature, weight } of contributions) {
    const sought = tokensOf(feature);
    words.forEach((_, at) => {
      if (!sought.every((token, i) => words[at + i]?.token === token)) return;
      sought.forEach((_, i) => (words[at + i].weight += weight / sought.length));
    });
  }
  const strongest = words.reduce((most, part) => Math.max(most, Math.abs(part.weight)), 0);
  return html("p", { class: "passage", dir: "auto" }, parts.map(({ piece, weight }) => {
    if (Math.abs(weight) <= strongest / 20) return piece;
    const mark = html("mark", { class: side(weight), title: signed(weight) }, piece);
    mark.style.setProperty("--strength", `${Math.round(10 + (40 * Math.abs(weight)) / strongest)}%`);
    return mark;
  }));
}

const valueAt = (event, key) => event[key] ?? key.split(".").reduce((inner, step) => inner?.[step], event);

export function explained(prediction, event, fields) {
  const { label, best, reason, known, version, probabilities, explanation } = prediction;
  const { contributions, against, prior } = explanation;
  const passages = fields
    .filter(({ type, key }) => type === "text" && valueAt(event, key))
    .map(({ name, key }) => passage(valueAt(event, key), contributions.filter(({ field }) => field === name)));
  const chips = [...contributions.filter(({ field }) => field !== null), { field: null, feature: "(prior)", weight: prior }]
    .filter(({ weight }) => Math.abs(weight) >= 0.005)
    .sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight))
    .slice(0, CHIPS_SHOWN)
    .map(({ field, feature, weight }) => html("span", { class: `chip ${side(weight)}` },
      fields.length > 1 && field && note(theirs(field), " "), theirs(feature), " ", note(signed(weight))));
  const ranked = Object.entries(probabilities).sort((a, b) => b[1] - a[1]);
  return [
    html("div", { class: "spread" },
      theirs(label ?? "No answer", { id: "winner" }),
      note(`${reason ?? counted(known, "known feature")} · version ${version}`)),
    bars(ranked.map(([name, probability]) => [theirs(name), percent(probability), probability])),
    ...passages,
    against !== null && note("What speaks for ", theirs(label ?? best), " (+) and for ", theirs(against), " (−)"),
    chips.length > 0 && html("div", { class: "chips" }, chips),
  ].filter(Boolean);
}
