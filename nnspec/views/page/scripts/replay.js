// Running the page's first rows, to see whether this browser gives the bits that nnspec gives.

import { data } from "./data.js";
import { byId } from "./dom.js";
import { counted } from "./figures.js";
import { arrays, run } from "./machine.js";
import { load, rowOf } from "./network.js";
import { indexText } from "./views.js";

/** `Object.is` tells −0 from 0. */
function firstDifference({ count, expected }) {
  for (let row = 0; row < count; row++) {
    load(row);
    run();
    for (const [name, array, shape, table] of expected) {
      const found = arrays[array];
      const wanted = rowOf(table, row, found.length);
      const cell = found.findIndex((value, at) => !Object.is(value, wanted[at]));
      if (cell >= 0) {
        return `in row ${data.rows.first + row}, ${name}${indexText(cell, shape)} is ${found[cell]} and not ${wanted[cell]}`;
      }
    }
  }
  return null;
}

function replayedText({ count, record }) {
  if (!record) return counted(count, "row");
  if (record.total === 1) return "the record";
  return `${count < record.total ? `${count.toLocaleString("en")} of ` : ""}the record’s ${counted(record.total, "row")}`;
}

export function replay() {
  const { holds = true, verdict = "" } = data.rows.replay.record ?? {};
  const difference = firstDifference(data.rows.replay);
  const bits = difference ? `other bits than nnspec: ${difference}` : "the same bits as nnspec";
  byId("verdict").className = difference || !holds ? "different" : "same";
  byId("verdict").textContent = `This browser replayed ${replayedText(data.rows.replay)}, and gave ${bits}. ${verdict}`;
}
