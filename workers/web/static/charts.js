// Line charts over time, and the reliability diagram, drawn at their real size so that text stays sharp.

import { byId, clock, empty, html, percent, show, svg, whole } from "./dom.js";

const LEFT = 42, RIGHT = 6, TOP = 8, BOTTOM = 20, LEGEND = 22;
const TONES = ["first", "second"];
const pointers = new Map();

function frame(id, [xLow, xHigh], yTicks, yFormat) {
  // A chart has its full height only once the placeholder is gone.
  byId(id).querySelector(".empty")?.remove();
  const width = byId(id).clientWidth, height = byId(id).clientHeight - LEGEND;
  const [yLow, yHigh] = [yTicks[0], yTicks.at(-1)];
  const x = (value) => LEFT + ((value - xLow) / (xHigh - xLow)) * (width - LEFT - RIGHT);
  const y = (value) => height - BOTTOM - ((value - yLow) / (yHigh - yLow)) * (height - TOP - BOTTOM);
  const picture = svg("svg", { width, height, role: "img", "aria-label": id }, yTicks.flatMap((tick) => [
    svg("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(tick), y2: y(tick) }),
    svg("text", { x: LEFT - 7, y: y(tick) + 4, "text-anchor": "end" }, yFormat(tick)),
  ]));
  const label = (value, text, anchor) => picture.append(svg("text", { x: x(value), y: height - 3, "text-anchor": anchor }, text));
  const upright = (value, attributes = {}) =>
    svg("line", { x1: x(value), x2: x(value), y1: y(yLow), y2: y(yHigh), ...attributes });
  return { picture, x, y, label, upright };
}

function roundTicks(highest) {
  const unit = 10 ** Math.floor(Math.log10(highest / 2));
  const step = [1, 2, 3, 5, 10].map((factor) => factor * unit).find((size) => 2 * size >= highest);
  return [0, step, 2 * step];
}

const path = (points) => `M${points.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join("L")}`;

/** `series` maps a name to the key of its value in each point. The legend reads out the point under the pointer. */
export function overTime(id, points, series, { format, tickFormat = format, least = 2, ticks, nothing }) {
  const keys = Object.values(series);
  points = points.filter((point) => point[keys[0]] !== null);
  const container = byId(id);
  container.onpointermove = container.onpointerleave = null;
  if (!points.length) return show(id, empty(nothing));
  const last = points.at(-1), span = [Math.min(points[0].time_s, last.time_s - 30), last.time_s];
  ticks ??= roundTicks(Math.max(least, ...points.flatMap((point) => keys.map((key) => point[key]))));
  const { picture, x, y, label, upright } = frame(id, span, ticks, tickFormat);
  label(span[0], clock(span[0]), "start");
  label(span[1], clock(span[1]), "end");
  keys.forEach((key, i) => {
    const line = path(points.map((point) => [x(point.time_s), y(point[key])]));
    const floor = `V${y(ticks[0])}H${x(points[0].time_s)}Z`;
    picture.append(svg("g", { class: TONES[i] }, svg("path", { class: "area", d: line + floor }), svg("path", { class: "stroke", d: line })));
  });
  let labeledX = -Infinity;
  for (const { time_s } of points.filter((point) => point.drift)) {
    const room = x(time_s) - labeledX > 40;
    if (room) labeledX = x(time_s);
    const text = room && svg("text", { x: x(time_s) - 5, y: y(ticks[0]) - 6, "text-anchor": "end" }, "drift");
    picture.append(svg("g", { class: "drift" }, upright(time_s), text));
  }

  const legend = html("div", { class: "legend" }), cursor = picture.appendChild(svg("g"));
  function readOut() {
    const at = pointers.get(id), distance = (point) => Math.abs(x(point.time_s) - at);
    const point = at === undefined ? last : points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    legend.replaceChildren(
      ...Object.entries(series).map(([name, key], i) => html("span", { class: TONES[i] }, name, html("b", {}, format(point[key])))),
      html("time", {}, at !== undefined && clock(point.time_s)));
    cursor.replaceChildren(
      ...(at === undefined ? [] : [upright(point.time_s, { class: "guide" })]),
      ...keys.map((key, i) => svg("circle", { class: `dot ${TONES[i]}`, cx: x(point.time_s), cy: y(point[key]), r: 3.5 })));
  }
  container.onpointermove = (event) => {
    pointers.set(id, event.clientX - container.getBoundingClientRect().left);
    readOut();
  };
  container.onpointerleave = () => {
    pointers.delete(id);
    readOut();
  };
  readOut();
  container.replaceChildren(legend, picture);
}

/** A dot on the diagonal is a confidence that means what it says. Its area shows how many events had it. */
export function reliability(id, bins, ece) {
  const { picture, x, y, label } = frame(id, [0, 1], [0, 0.25, 0.5, 0.75, 1], (tick) => percent(tick, 0));
  label(0, "0%", "start");
  label(0.5, "confidence", "middle");
  label(1, "100%", "end");
  const most = Math.max(...bins.map((bin) => bin.rows));
  picture.append(
    svg("line", { class: "guide", x1: x(0), y1: y(0), x2: x(1), y2: y(1) }),
    ...bins.map((bin) =>
      svg("circle", { class: "dot first", cx: x(bin.confidence), cy: y(bin.accuracy), r: 3 + 5 * Math.sqrt(bin.rows / most) },
        svg("title", {}, `${percent(bin.confidence)} sure and ${percent(bin.accuracy)} right, on ${whole(bin.rows)}`))));
  show(id, html("div", { class: "legend" }, html("span", {}, "calibration error", html("b", {}, percent(ece)))), picture);
}
