// Building the page. Strings only ever become text nodes, so no label or token can be markup.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replace an element's content, unless it is the same: that would lose the user's selection. */
export function show(id, ...children) {
  const target = byId(id);
  const next = filled(target.cloneNode(false), {}, children);
  if (!next.isEqualNode(target)) target.replaceChildren(...next.childNodes);
}

/** Users' text, isolated so that right-to-left marks in it cannot reorder its neighbours. */
export const theirs = (text, attributes = {}) => html("bdi", attributes, text);
export const note = (...children) => html("span", { class: "note" }, ...children);
export const empty = (text) => html("p", { class: "empty" }, text);
export const pill = (tone, text) => html("span", { class: `pill ${tone}` }, text);

export function bar(share) {
  const part = html("span");
  part.style.width = `${(100 * share).toFixed(1)}%`;
  return html("span", { class: "bar" }, part);
}

/** Each row is [name, figure, share of the width]. */
export const bars = (rows) =>
  html("ul", { class: "bars" }, rows.map(([name, figure, share]) =>
    html("li", {}, html("div", { class: "spread" }, html("span", {}, name), note(figure)), bar(share))));

export function table(headings, rows, numeric = []) {
  const cells = (tag, row) => row.map((cell, i) => html(tag, numeric.includes(i) ? { class: "number" } : {}, cell));
  return html("table", {},
    html("thead", {}, html("tr", {}, cells("th", headings))),
    html("tbody", {}, rows.map((row) => html("tr", {}, cells("td", row)))));
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export const compact = (value) => COMPACT.format(value);
export const whole = (value) => (value < 1e7 ? WHOLE : COMPACT).format(value);
export const counted = (count, one, many = `${one}s`) => `${whole(count)} ${count === 1 ? one : many}`;
export const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
export const clock = (timeS) => (Date.now() / 1000 - timeS < 86400 ? CLOCK : DAY).format(timeS * 1000);

export function duration(seconds) {
  if (seconds < 10) return `${Number(Math.max(seconds, 0).toFixed(2))} s`;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}
