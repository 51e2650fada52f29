// Fields for the cells of an input or a parameter: a number to type, and a slider to drag.

import { html, setAttributes } from "../dom.js";
import { exact } from "../figures.js";
import { arrays } from "../machine.js";
import { setCell } from "../network.js";
import { rangeOf, roundStep } from "../ranges.js";
import { labelOf, range } from "../views.js";

/** Why an entry cannot hold a value, or "" if it can. */
export function objection({ array, limits }, value) {
  if (!limits) return Number.isFinite(arrays[array].constructor.of(value)[0]) ? "" : "Give a finite number.";
  const [least, most] = limits;
  return Number.isInteger(value) && value >= least && value <= most
    ? ""
    : `Give a whole number from ${least} to ${most}.`;
}

export const problemLine = () => html("small", { class: "problem", role: "status" });

/** Show why a box's text was not taken. */
export function complain(box, message, text) {
  setAttributes(box, { "aria-invalid": text !== "" });
  message.textContent = text;
}

/** A box to type a cell's number in. `show` brings it up to date with changes from elsewhere. */
function numberBox(entry, cell, message, digits) {
  const element = html("input", { type: "number", step: entry.limits ? 1 : "any", "aria-label": labelOf(entry, cell) });
  let known;

  function show() {
    const value = exact(entry.array, cell);
    if (document.activeElement === element && value === known) return; // Leave the reader's typing alone.
    known = value;
    element.value = Number.isInteger(value) ? value : Number(arrays[entry.array][cell].toPrecision(digits));
    element.title = value;
    complain(element, message, "");
  }

  element.addEventListener("blur", show);
  element.addEventListener("input", () => {
    const problem = objection(entry, element.valueAsNumber);
    complain(element, message, problem);
    if (!problem) setCell(entry, cell, element.valueAsNumber);
    known = exact(entry.array, cell);
  });
  return { element, show };
}

export function field(entry, cell, label) {
  const [min, max] = rangeOf(entry, cell);
  const name = labelOf(entry, cell);
  const step = entry.limits ? 1 : roundStep((max - min) / 200);
  const oninput = () => objection(entry, slider.valueAsNumber) || setCell(entry, cell, slider.valueAsNumber);
  const slider = html("input", { type: "range", min, max, step, "aria-label": name, oninput });
  const message = problemLine();
  const box = numberBox(entry, cell, message, 6);
  return {
    element: html("div", { class: "field" }, html("span", { title: name }, label), slider, box.element, message),
    show() {
      slider.value = exact(entry.array, cell);
      box.show();
    },
  };
}

/** A small matrix, such as a few steps of a few features. */
export function grid(entry) {
  const [rows, columns] = entry.shape;
  const message = problemLine();
  const boxes = range(rows * columns).map(cell => numberBox(entry, cell, message, 3));
  const table = html(
    "div",
    { class: "grid" },
    boxes.map(box => box.element),
  );
  table.style.gridTemplateColumns = `repeat(${columns}, 1fr)`;
  return { element: html("div", {}, table, message), show: () => boxes.forEach(box => box.show()) };
}
