// The card for the input: a row to pick, and for each input the controls that suit it.

import { data, inputs } from "../data.js";
import { byId, html, options } from "../dom.js";
import { figureAt } from "../figures.js";
import { arrays } from "../machine.js";
import { onChange, state, takeRow } from "../network.js";
import { tableOf } from "../ranges.js";
import { indexText, range, sizeOf } from "../views.js";
import { field, grid } from "./fields.js";
import { numberLine, tokenLine } from "./lines.js";
import { pad } from "./pad.js";

const MOST_FIELDS = 12;
const MOST_IN_A_LIST = 48;
const MOST_NAMED_FIELDS = 200;
const MOST_IN_A_LINE = 4096;
const MOST_IN_A_LABEL = 8;
const LONGEST_GRID = 8;

function controlsFor(entry) {
  const size = sizeOf(entry.shape);
  if (entry.tokens) return [tokenLine(entry)];
  if (entry.isTokens) return [numberLine(entry)];
  if (entry.shape.length === 2 && !entry.labels && entry.shape.every(length => length > 1 && length <= LONGEST_GRID)) {
    return [grid(entry)];
  }
  if (size <= (entry.labels ? MOST_NAMED_FIELDS : entry.shape.length === 1 ? MOST_IN_A_LIST : MOST_FIELDS)) {
    const label = cell => entry.labels?.[cell] ?? (size > 1 ? indexText(cell, entry.shape) : entry.name);
    return range(size).map(cell => field(entry, cell, label(cell)));
  }
  return size <= MOST_IN_A_LINE ? [pad(entry), numberLine(entry)] : [pad(entry)];
}

/** A row goes by the user's own label, or else by its values. Its number comes last, since it would pass for one. */
function rowLabel(row) {
  const { labels, first, values } = data.rows;
  const number = `row ${(first + row).toLocaleString("en")}`;
  if (labels) return `${labels[row]} (${number})`;
  if (inputs.reduce((size, input) => size + sizeOf(input.shape), 0) > MOST_IN_A_LABEL) return number;
  const own = inputs.flatMap((input, at) => {
    const size = arrays[input.array].length;
    const cells = range(size).map(cell => row * size + cell);
    return cells.map(cell => input.words?.[tableOf(input.array)[cell]] ?? figureAt(values[at][1], cell, 4));
  });
  return `${own.join(", ")} (${number})`;
}

export function startInputs() {
  const { count, first, isPart } = data.rows;
  const picker = byId("row");
  const edited = html("option", { value: "", disabled: "", hidden: "" }, "Your own");
  picker.append(...options(range(count).map(rowLabel)), edited);
  picker.hidden = count === 1 && !data.rows.labels;
  picker.addEventListener("change", () => takeRow(Number(picker.value)));
  if (isPart) picker.after(html("small", {}, `This page holds rows ${first} to ${first + count - 1}.`));

  const controls = inputs.flatMap(entry => {
    const own = controlsFor(entry);
    const hasHeading = inputs.length > 1 && (sizeOf(entry.shape) > 1 || entry.isTokens);
    const elements = own.map(each => each.element);
    byId("inputs").append(html("div", {}, hasHeading && html("h3", {}, entry.name), elements));
    return own;
  });

  onChange(changed => {
    if (!changed.has("input")) return;
    picker.value = state.isEdited ? "" : state.row;
    for (const control of controls) control.show();
  });
}
