// A cell's worked sum: the patterns that Python made from the network's steps, filled in with the present values.
// It only reads. Every figure, the results too, is one that the machine has computed.

import { data, entryOf, rules } from "./data.js";
import { figure, figureAt } from "./figures.js";
import { arrays } from "./machine.js";
import { realOf } from "./network.js";
import { leading, number, operations, term, total } from "./terms.js";
import { indexText, labelOf, place, range, sizeOf, unravel } from "./views.js";

const { deepest, mostTerms } = rules;

const writers = new Map();
for (const step of data.steps) writers.set(step[0][0], [...(writers.get(step[0][0]) ?? []), step]);
const written = new Map();

/** The pattern of the step that leaves a cell its value, and the cell's index in that step. */
function writerOf(array, cell) {
  if (!written.has(array)) {
    const [steps, cells] = [0, 1].map(() => new Int32Array(arrays[array].length));
    writers.get(array).forEach(([out], step) => {
      for (let own = 0, size = sizeOf(out[1]); own < size; own++) {
        const at = place(out, unravel(own, out[1]));
        [steps[at], cells[at]] = [step, own];
      }
    });
    written.set(array, [steps, cells]);
  }
  const [step, own] = written.get(array).map(numbers => numbers[cell]);
  const [out, pattern] = writers.get(array)[step];
  return [pattern, unravel(own, out[1])];
}

const valueAt = (walk, view) => arrays[view[0]][place(view, walk.index)];
const further = (walk, index) => ({ ...walk, index: [...walk.index, ...index] });

/** What each word of a pattern does. A walk has the cell's index, its depth, and what it has found on the way. */
const words = {
  text: (walk, binding, ...parts) =>
    term(parts.map(part => (typeof part === "string" ? part : listed(walk, part))).join(""), binding),
  bound: (walk, binding, pattern) => term(leading(fill(walk, pattern), binding)),
  total: (walk, ...patterns) => total(patterns.flatMap(pattern => fill(walk, pattern))),

  each(walk, shape, pattern) {
    const count = sizeOf(shape);
    const one = at => fill(further(walk, unravel(at, shape)), pattern);
    if (count <= mostTerms) return range(count).map(one);
    return [...range(mostTerms).map(one), term(`… ${(count - mostTerms).toLocaleString("en")} more …`)];
  },

  figure(walk, view) {
    const [array] = view;
    const cell = place(view, walk.index);
    if (!walk.reads.has(array)) walk.reads.set(array, new Set());
    walk.reads.get(array).add(cell);
    return number(figureAt(array, cell, data.digits));
  },
  real: (walk, view) => number(figure(realOf(entryOf(view[0]), place(view, walk.index)), Math.min(data.digits, 7))),

  source(walk, view) {
    const shown = words.figure(walk, view);
    const entry = walk.isNamed && entryOf(view[0]);
    return entry ? term(labelOf(entry, place(view, walk.index))) : shown;
  },
  named: (walk, pattern) => fill({ ...walk, isNamed: true }, pattern),

  expanded(walk, view) {
    const [pattern, index] = writerOf(view[0], place(view, walk.index));
    return fill({ ...walk, index }, pattern);
  },
  inner: (walk, view) =>
    walk.depth < deepest ? words.expanded({ ...walk, depth: walk.depth + 1 }, view) : words.figure(walk, view),
  shallow: (walk, pattern) => fill({ ...walk, depth: deepest }, pattern),
  level: (walk, pattern) => fill({ ...walk, depth: walk.depth - 1 }, pattern),

  /** A value that several terms share, such as a mean, gets a line of its own. */
  statistic(walk, view, symbol) {
    const key = `${view[0]} ${place(view, walk.index)}`;
    const value = words.figure(walk, view);
    if (!walk.statistics.has(key)) {
      walk.statistics.set(key, line(symbol, [words.expanded({ ...walk, depth: 0, isNamed: false }, view), value]));
    }
    return value;
  },

  ifZero: (walk, view, ifSo, ifNot) => fill(walk, valueAt(walk, view) === 0 ? ifSo : ifNot),
  picked: (walk, indices, pattern) =>
    Number.isInteger(valueAt(walk, indices)) ? fill(further(walk, [valueAt(walk, indices)]), pattern) : term("NaN"),
};

function fill(walk, [word, ...given]) {
  return word in words ? words[word](walk, ...given) : operations[word](...given.map(each => fill(walk, each)));
}

const listed = (walk, pattern) =>
  [fill(walk, pattern)]
    .flat()
    .map(each => each.text)
    .join(", ");

/** Without a side that only repeats the one before it. */
const line = (symbol, terms) => ({
  symbol,
  sides: terms.map(each => each.text).filter((text, at, all) => text !== all[at - 1]),
});

/** The lines that lead to a cell and, for each array, the cells that they read. */
export function workedSum({ entry, cell }) {
  const walk = { index: unravel(cell, entry.shape), depth: 0, reads: new Map(), statistics: new Map() };
  const lines = (entry.lines ?? []).flatMap(({ symbol, sides, isIndexed, isOwn }) => {
    const known = walk.statistics.size;
    const terms = sides.map(side => fill(walk, side));
    // A value that is only handed on says where it came from.
    if (isOwn && terms[0].text === terms.at(-1).text) terms[0] = words.named(walk, sides[0]);
    const own = line(symbol + (isIndexed ? indexText(cell, entry.shape) : ""), terms);
    return [...[...walk.statistics.values()].slice(known), own];
  });
  walk.reads.get(entry.array)?.delete(cell);
  return { lines, reads: walk.reads };
}

let latest = null;

/** The picture and the text below it share one walk for each change. */
export function sumFor(chosen, changed) {
  if (latest?.changed !== changed) {
    latest = { changed, ...(chosen ? workedSum(chosen) : { lines: [], reads: new Map() }) };
  }
  return latest;
}
