// The box to try an event and teach its label.

import { call } from "./api.js";
import { byId, html, show, theirs } from "./dom.js";
import { explained } from "./explanation.js";

const HINTS = { number: "12.5", counts: '[0, 2, 1] or {"name": 2}' };
let model = null;
let asJson = false;
let latestCall = 0;
// The service counts a key and an event once. The key of each lesson is kept until that lesson has succeeded.
const lessonKeys = new Map();

function showInputs(event) {
  const control = (tag, attributes, value) => Object.assign(html(tag, attributes), { value });
  const inputs = asJson
    ? [html("label", {}, "event", control("textarea", { rows: 5, spellcheck: false }, JSON.stringify(event, null, 2)))]
    : model.fields.map(({ key, type }) => {
      const value = event[key] ?? "";
      return html("label", {}, theirs(key), control(type === "text" ? "textarea" : "input",
        { rows: 2, placeholder: HINTS[type] ?? "" }, typeof value === "string" ? value : JSON.stringify(value)));
    });
  byId("inputs").replaceChildren(...inputs);
  show("mode", asJson ? "Edit as a form" : "Edit as JSON");
}

function typedEvent() {
  const texts = [...byId("inputs").querySelectorAll("input, textarea")].map((input) => input.value);
  if (asJson) {
    const event = JSON.parse(texts[0]);
    if (typeof event !== "object" || event === null || Array.isArray(event)) throw new Error("An event is one JSON object.");
    return event;
  }
  return Object.fromEntries(model.fields.flatMap(({ key, type }, i) =>
    texts[i].trim() ? [[key, type in HINTS ? parsed(texts[i]) : texts[i]]] : []));
}

/** What cannot be read goes as text, and the service says what is wrong with it. */
function parsed(text) {
  if (Number.isFinite(Number(text))) return Number(text);
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

const problem = (error) => html("span", { class: "problem" }, theirs(error.message));

async function predict() {
  const thisCall = ++latestCall;
  let shown;
  try {
    const event = typedEvent();
    shown = explained(await call("predict?explain=true&top=3", event), event, model.fields);
  } catch (error) {
    shown = problem(error);
  }
  if (thisCall === latestCall) show("answer", shown);
}

async function teach() {
  const button = byId("teach").querySelector("button"), label = byId("label").value.trim();
  button.disabled = true;
  show("taught", "Teaching…");
  try {
    const lesson = { ...typedEvent(), [model.label_key]: label }, written = JSON.stringify(lesson);
    // crypto.randomUUID is missing from a page that came by plain HTTP from another machine.
    if (!lessonKeys.has(written)) lessonKeys.set(written, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    const receipt = await call("learn?wait=true", lesson, { "Idempotency-Key": lessonKeys.get(written) });
    lessonKeys.delete(written);
    await predict();
    show("taught", receipt.note ? `Sent: ${receipt.note}` : ["Learned as ", theirs(label), ` in version ${receipt.version}.`]);
  } catch (error) {
    show("taught", problem(error));
  }
  button.disabled = false;
}

export function offerTrial(pulse) {
  const changed = JSON.stringify(model?.fields) !== JSON.stringify(pulse.fields);
  model = pulse;
  if (changed) showInputs({});
}

for (const [id, action] of [["try", predict], ["teach", teach]]) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

// A lesson can be learned between the two clicks of a double click, and the second would then be a new one.
byId("teach").querySelector("button").addEventListener("click", (event) => {
  if (event.detail > 1) event.preventDefault();
});

byId("mode").addEventListener("click", () => {
  try {
    const event = typedEvent();
    asJson = !asJson;
    showInputs(event);
  } catch (error) {
    show("answer", problem(error));
  }
});
