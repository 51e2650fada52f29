// The card for the outputs: classes with bars, the token that wins at each step, or plain values.

import { data } from "../data.js";
import { byId, html } from "../dom.js";
import { figure, figureAt } from "../figures.js";
import { arrays } from "../machine.js";
import { classOf, movesValues, onChange, realOf, state, winnersOf } from "../network.js";
import { indexText, range, sizeOf } from "../views.js";

const MOST_LISTED = 10;
const MOST_COLUMNS = 5;
const MOST_BARS = 4;
const digits = data.circleDigits ?? 4;

const valueOf = (output, cell) => figure(realOf(output, cell), Math.min(digits, 7));

function bars(output) {
  const winner = classOf(output);
  const cells = range(sizeOf(output.shape));
  const real = cell => realOf(output, cell);
  const shown = cells.length > MOST_BARS ? cells.sort((a, b) => real(b) - real(a)).slice(0, MOST_BARS) : cells;
  const low = Math.min(0, ...shown.map(real));
  const high = Math.max(1, ...shown.map(real));
  return shown.map(cell =>
    html(
      "div",
      { class: cell === winner ? "bar won" : "bar" },
      html("span", {}, output.labels ? output.classes[cell] : `class ${cell}`),
      html("progress", { max: high - low, value: real(cell) - low || 0, "aria-hidden": "true" }),
      html("span", {}, valueOf(output, cell)),
    ),
  );
}

function listed(output) {
  const size = sizeOf(output.shape);
  const lengths = output.shape.filter(length => length > 1);
  if (lengths.length === 2 && lengths[0] <= MOST_LISTED && lengths[1] <= MOST_COLUMNS) {
    const cells = range(size).map(cell => html("span", {}, valueOf(output, cell)));
    return [html("div", { class: "matrix", style: `grid-template-columns: repeat(${lengths[1]}, auto)` }, cells)];
  }
  if (size > MOST_LISTED || lengths.length > 1) {
    return [html("small", {}, `${output.shape.join("×")} values, shown in the picture`)];
  }
  return range(size).map(cell =>
    html(
      "div",
      { class: "value" },
      html("span", {}, output.labels?.[cell] ?? (size > 1 ? indexText(cell, output.shape) : output.name)),
      html("b", {}, valueOf(output, cell)),
    ),
  );
}

function steps(output) {
  const classes = winnersOf(output).map(cell => cell % output.shape.at(-1));
  const words = classes.map(each => html("b", {}, output.words?.[each] ?? String(each)));
  return [html("div", { class: "steps" }, words), html("small", {}, "The largest at each step")];
}

/** A lone sigmoid: its value, and the class that follows. */
function yesOrNo(output) {
  const name = html("b", {}, output.classes[classOf(output)]);
  return [...listed(output), html("div", { class: "value won" }, "class", name)];
}

function shown(output) {
  const isLone = sizeOf(output.shape) === 1;
  const hasHeading = data.outputs.length > 1 && (!isLone || output.labels);
  const ofClasses = output.hasSteps ? steps : isLone ? yesOrNo : bars;
  return html("div", {}, hasHeading && html("h3", {}, output.name), (output.hasWinner ? ofClasses : listed)(output));
}

export function startOutputs() {
  onChange(changed => {
    if (!movesValues(changed)) return;
    byId("outputs").replaceChildren(...data.outputs.map(shown));
    const hasLoss = data.rows.hasTargets && !state.isEdited && arrays[data.loss];
    byId("loss").textContent = hasLoss ? `loss ${figureAt(data.loss, 0, digits)}` : "";
  });
}
