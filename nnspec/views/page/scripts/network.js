// The running network: its values, the changes that a reader makes to them, and who is told.

import { data, inputs } from "./data.js";
import { arrays, run } from "./machine.js";
import { place, unravel } from "./views.js";

/** `row` is the one that the input came from, and `isEdited` says whether it has been changed since. */
export const state = { row: data.rows.chosen, isEdited: false, chosen: null, isHeld: false };

const originals = new Map();
const listeners = [];
let pending = null;

export const hasChangedWeights = () => originals.size > 0;

/** The listener gets a set of what has changed: "input", "weights" or "choice". At first, that is all three. */
export const onChange = listener => listeners.push(listener);

/** All changes within a frame take one run of the network. */
export function announce(...changes) {
  if (!pending) requestAnimationFrame(flush);
  pending ??= new Set();
  for (const change of changes) pending.add(change);
}

export function flush() {
  const changed = pending;
  pending = null;
  if (!changed) return;
  if (movesValues(changed)) run();
  for (const listener of listeners) listener(changed);
}

export const movesValues = changed => changed.has("input") || changed.has("weights");

/** Show a cell's sum. One that is held stays while the pointer moves on. */
export function choose(chosen, isHeld = false) {
  Object.assign(state, { chosen, isHeld });
  announce("choice");
}

export function setCell(entry, cell, value) {
  if (entry.kind === "input") {
    arrays[entry.array][cell] = value;
    state.isEdited = true;
    return announce("input");
  }
  const step = value - arrays[entry.array][cell];
  const index = unravel(cell, entry.shape);
  changeable(entry.array)[cell] = value;
  for (const [view, factor] of entry.followers ?? []) changeable(view[0])[place(view, index)] += step * factor;
  announce("weights");
}

function changeable(array) {
  if (!originals.has(array)) originals.set(array, arrays[array].slice());
  return arrays[array];
}

/** One row of a table that has all its rows in a flat array. */
export const rowOf = (table, row, size) => arrays[table].subarray(row * size, (row + 1) * size);

export function load(row) {
  for (const [array, table] of data.rows.values) arrays[array].set(rowOf(table, row, arrays[array].length));
}

export function takeRow(row) {
  load(row);
  Object.assign(state, { row, isEdited: false });
  announce("input");
}

export function reset() {
  for (const [array, values] of originals) arrays[array].set(values);
  originals.clear();
  takeRow(state.row);
  announce("weights");
}

/** Let `work` run the network on other inputs. Afterwards all values are the reader's again. */
export function borrow(work) {
  const saved = inputs.map(input => arrays[input.array].slice());
  work();
  inputs.forEach((input, at) => arrays[input.array].set(saved[at]));
  run();
}

/** The real number that a cell stands for. */
export function realOf({ array, scales, zero }, cell) {
  const value = arrays[array][cell];
  return scales === undefined ? value : (value - zero) * (arrays[scales][cell] ?? arrays[scales][0]);
}

/** The cell that wins: one in all, or one at each step. Of equals it is the first. */
export function winnersOf(output) {
  const size = arrays[output.array].length;
  const count = output.hasSteps ? output.shape.at(-1) : size;
  const winners = [];
  for (let start = 0; start < size; start += count) {
    let best = start;
    for (let cell = start; cell < start + count; cell++) if (realOf(output, cell) > realOf(output, best)) best = cell;
    winners.push(best);
  }
  return winners;
}

/** A lone sigmoid is cut at one half. */
export const classOf = output => (arrays[output.array].length > 1 ? winnersOf(output)[0] : +(realOf(output, 0) > 0.5));
