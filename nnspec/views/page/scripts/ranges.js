// How far a slider or an axis runs, and where its ticks are.

import { extentOf, peakOf } from "./colours.js";
import { data, rules } from "./data.js";
import { arrays } from "./machine.js";
import { range, sizeOf } from "./views.js";

const LARGEST = 1e290;
const SAMPLE = 600;

/** 1, 2 or 5 times a power of ten. */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find(multiple => multiple * power >= least * (1 - 1e-9));
}

const tidy = value => Number(value.toPrecision(12));

/** About `count` round numbers from `low` to `high`. */
export function ticks([low, high], count) {
  const step = roundStep((high - low) / count);
  const first = Math.ceil(low / step - 1e-9);
  return range(Math.floor(high / step + 1e-9) - first + 1).map(at => tidy((first + at) * step));
}

/** Widened to round numbers. */
export function rounded([low, high], count) {
  const step = roundStep((high - low) / count);
  return [Math.floor(low / step + 1e-9) * step, Math.ceil(high / step - 1e-9) * step].map(tidy);
}

/** An input's or a target's values in all of the page's rows. */
export const tableOf = array => arrays[data.rows.values.find(([own]) => own === array)[1]];

/** One cell's value in each row. */
export function columnOf(array, cell) {
  const table = tableOf(array);
  const size = arrays[array].length;
  return range(data.rows.count).map(row => table[row * size + cell]);
}

/** A little more than the rows take in or, for a weight, than its array does. */
export function rangeOf(entry, cell) {
  const ends = rounded(entry.kind === "input" ? aroundRows(entry, cell) : aroundWeights(entry), 20);
  if (!entry.limits) return ends;
  const [least, most] = entry.limits;
  return most - least < 256 ? entry.limits : [Math.max(Math.floor(ends[0]), least), Math.min(Math.ceil(ends[1]), most)];
}

function aroundRows(entry, cell) {
  let [low, high] = extentOf(columnOf(entry.array, cell));
  // Where the rows do not tell, a pixel or a bit runs as far as its neighbours do.
  const table = tableOf(entry.array);
  const [least, most] = low === high ? extentOf(table) : [low, high];
  const areAlike =
    entry.shape.length > 1 || sizeOf(entry.shape) > 16 || table.every(value => value === 0 || value === 1);
  if (areAlike) [low, high] = [least, most];
  const margin = rules.margin * (high - low) || Math.max(Math.abs(low), rules.withoutRows);
  return [low - margin, high + margin];
}

function aroundWeights(entry) {
  const reach = Math.max(2 * peakOf(arrays[entry.array]), 1);
  return [-reach, reach];
}

export const shareOf = (value, [low, high]) => (value - low) / (high - low);

/**
 * What a plot of some lists must take in, but for the tip of a pole, which would flatten all else.
 * It is never empty, so that a constant has an axis too.
 */
export function spanOf(lists, targets = []) {
  const every = Math.ceil(lists[0].length / SAMPLE);
  const sampled = list => [...list.filter((value, at) => at % every === 0 && Number.isFinite(value))];
  const sample = Float64Array.from(lists.flatMap(sampled)).sort();
  const [least, most] = [0.02, 0.98].map(share => sample[Math.round(share * (sample.length - 1))]);
  const whole = extentOf(lists.flatMap(extentOf));
  const hasPole = most > least && rules.pole * (most - least) < whole[1] - whole[0];
  const ends = extentOf([...(hasPole ? [least, most] : whole), ...targets]);
  const [low, high] = ends.map(end => Math.max(-LARGEST, Math.min(end, LARGEST)));
  if (high - low > 1e-5 * Math.max(-low, high, 1 / LARGEST)) return [low, high];
  return Math.abs(low) > 1 / LARGEST ? [Math.min(low, 0), Math.max(high, 0)] : [0, 1];
}
