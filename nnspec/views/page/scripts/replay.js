// Running the record's rows, to see whether this browser gives the bits that nnspec gives.

import { data } from "./data.js";
import { byId } from "./dom.js";
import { counted } from "./figures.js";
import { arrays, run } from "./machine.js";
import { load, rowOf } from "./network.js";
import { indexText } from "./views.js";

/** `Object.is` tells −0 from 0. */
function firstDifference({ count, expected }) {
  for (let row = 0; row < count; row++) {
    load(data.replay, row);
    run();
    for (const [name, array, shape, table] of expected) {
      const found = arrays[array];
      const wanted = rowOf(table, row, found.length);
      const cell = found.findIndex((value, at) => !Object.is(value, wanted[at]));
      if (cell >= 0) {
        return `in row ${row + 1}, ${name}${indexText(cell, shape)} is ${found[cell]} and not ${wanted[cell]}`;
      }
    }
  }
  return null;
}

export function replay() {
  const { count, total, isRecorded, record } = data.replay;
  const difference = firstDifference(data.replay);
  const recorded =
    total === 1
      ? "the record"
      : `${count < total ? `the first ${count} of ` : ""}the record’s ${counted(total, "row")}`;
  const rows = isRecorded ? recorded : counted(count, "row");
  const bits = difference ? `other bits than nnspec: ${difference}` : "the same bits as nnspec";
  byId("verdict").className = difference || !record.holds ? "different" : "same";
  byId("verdict").textContent = `This browser replayed ${rows}, and gave ${bits}. ${record.verdict}`;
}
