// The colours of nnspec's pictures: orange below zero, and blue above.

import { rules } from "./data.js";

export const { ink, muted, outline, rule, palette } = rules;
const { negative, positive, shades, inks } = rules;
export const STEPS = (shades.length - 1) / 2;

const nearestEven = x => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

/** A whole number from −STEPS to STEPS, whose ends stand for ±`peak`. What is no number stays NaN. */
export const levelOf = (value, peak) => Math.max(-STEPS, Math.min(STEPS, nearestEven((value / (peak || 1)) * STEPS)));

export const shade = level => shades[level + STEPS] ?? rule;
export const inkOn = level => inks[level + STEPS] ?? ink;
export const signColour = value => (value > 0 ? positive : value < 0 ? negative : rule);

/** The least and the greatest of the finite values. */
export function extentOf(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (!Number.isFinite(value)) continue;
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return low <= high ? [low, high] : [0, 0];
}

export function peakOf(values, zero = 0) {
  const [low, high] = extentOf(values);
  return Math.max(high - zero, zero - low);
}
