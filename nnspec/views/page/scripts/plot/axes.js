// The controls that choose what a plot runs over, and how far.

import { inputs } from "../data.js";
import { byId, html, options, setAttributes } from "../dom.js";
import { columnOf, rangeOf } from "../ranges.js";
import { range, shortLabelOf, sizeOf } from "../views.js";
import { objection } from "../cards/fields.js";

const MOST_OFFERED = 4096;
const NONE = -1;

/** The input's values that can be an axis. A token cannot. */
export const candidates = inputs.filter(entry => !entry.isTokens).flatMap(cellsOf);

function cellsOf(entry) {
  const count = Math.min(sizeOf(entry.shape), MOST_OFFERED);
  return range(count).map(cell => ({ entry, cell, label: shortLabelOf(entry, cell) }));
}

const isRange = (entry, [low, high]) =>
  !objection(entry, low) &&
  !objection(entry, high) &&
  high - low > 1e-9 * Math.max(-low, high, 1e-20) &&
  high - low < 1e31;

/** The first two values that vary among the rows, as far as there are such. */
function firstAxes() {
  const varies = ({ entry, cell }) => columnOf(entry.array, cell).some((value, _, column) => value !== column[0]);
  const varying = [];
  for (let at = 0; at < candidates.length && varying.length < 2; at++) if (varies(candidates[at])) varying.push(at);
  return [...new Set([...varying, 0, 1])].slice(0, Math.min(candidates.length, 2)).sort((a, b) => a - b);
}

/** A list of the candidates, and a box for each end of the range. */
class AxisControl {
  /** The place of the chosen candidate, or `NONE`. */
  chosen = NONE;

  constructor(word, onPick, onRange) {
    const onchange = () => onPick(this, Number(this.list.value));
    const oninput = () => this.#takeEnds() && onRange();
    const box = end => html("input", { type: "number", step: "any", "aria-label": `${word} ${end}`, oninput });
    this.list = html("select", { "aria-label": word, onchange }, options(candidates.map(each => each.label)));
    this.boxes = [box("from"), box("to")];
    byId("axes").append(html("span", {}, word), this.list, ...this.boxes);
  }

  choose(chosen) {
    const candidate = candidates[chosen];
    this.list.value = this.chosen = chosen;
    this.axis = candidate && { ...candidate, ends: rangeOf(candidate.entry, candidate.cell) };
    this.boxes.forEach((box, end) => {
      setAttributes(box, { "aria-invalid": false, disabled: !candidate });
      box.value = this.axis?.ends[end] ?? "";
    });
  }

  #takeEnds() {
    const ends = this.boxes.map(box => box.valueAsNumber);
    const fits = isRange(this.axis.entry, ends);
    for (const box of this.boxes) setAttributes(box, { "aria-invalid": !fits });
    if (fits) this.axis = { ...this.axis, ends };
    return fits;
  }
}

/** Calls `changed` after each choice, and gives a function for the present axes: one, or two. */
export function startAxes(changed) {
  const firsts = firstAxes();
  const controls = firsts.map((_, at) => new AxisControl(["Across", "Up"][at], pick, changed));
  controls[1]?.list.prepend(html("option", { value: NONE }, "the output"));
  controls.forEach((control, at) => control.choose(firsts[at]));

  /** To pick what the other axis has is to swap the two. */
  function pick(control, chosen) {
    const other = controls.find(each => each !== control && each.chosen === chosen);
    other?.choose(control.chosen === NONE ? Number(chosen === 0) : control.chosen);
    control.choose(chosen);
    changed();
  }

  return () => controls.map(control => control.axis).filter(Boolean);
}
