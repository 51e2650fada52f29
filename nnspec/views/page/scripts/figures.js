// Numbers as nnspec writes them.

import { arrays } from "./machine.js";

export const MINUS = "−";

/** The shortest number that stands for the same float32. Six digits find any shorter one, but for subnormals. */
export function shortest(single) {
  for (let digits = 6; digits < 9; digits++) {
    const value = Number(single.toPrecision(digits));
    if (Math.fround(value) === single) return single === 0 ? single : value;
  }
  return Number(single.toPrecision(9));
}

/** A cell, with no more digits than tell it exactly. */
export function exact(array, cell) {
  const value = arrays[array][cell];
  return arrays[array] instanceof Float32Array ? shortest(value) : value;
}

export const isReal = array => arrays[array] instanceof Float32Array || arrays[array] instanceof Float64Array;

/** A cell to so many significant digits. Integers have all theirs. */
export function figureAt(array, cell, digits) {
  if (!isReal(array)) return String(arrays[array][cell]).replace("-", MINUS);
  return figure(digits > 6 ? exact(array, cell) : arrays[array][cell], digits);
}

export function figure(value, digits) {
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "∞").replace("-", MINUS);
  if (value === 0) return "0";
  const near = rounded(value, digits);
  const size = Math.abs(near);
  const isWhole = near === value || (Math.abs(value) >= 1 && Math.abs(value) < 1e6);
  const isPlain = size >= 1e-4 && size < 10 ** (isWhole ? 16 : digits);
  return (isPlain ? String(near) : near.toExponential().replace("+", "")).replaceAll("-", MINUS);
}

/** Ties go to the even digit. JavaScript's own go away from zero. */
function rounded(value, digits) {
  const couldTie = Number(value.toPrecision(digits + 1)) === value;
  const tie = couldTie && value.toExponential(digits + 30).match(/^(.*[02468]\.?)50{30}(e.*)$/);
  return Number(tie ? tie[1] + tie[2] : value.toPrecision(digits));
}

/** In the few characters that a circle has room for. 1.00 is rounded, and 1 is not. */
export function short(value) {
  const size = Math.abs(value);
  if (!(size < 99999.5)) return figure(value, 2);
  const places = size < 10 ? 2 : size < 100 ? 1 : 0;
  const near = size < 0.1 ? value : rounded(value, Math.floor(Math.log10(size)) + 1 + places);
  const text = near.toFixed(places).replace(/^-(?=[0.]*$)/, "");
  return Math.abs(Number(text) - value) <= 1e-7 * size ? figure(Number(text), 6) : text.replace("-", MINUS);
}

export const counted = (count, word) => `${count.toLocaleString("en")} ${word}${count === 1 ? "" : "s"}`;
