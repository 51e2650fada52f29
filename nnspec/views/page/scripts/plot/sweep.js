// What the network gives along one of its input's values, or over two. The rest of the input stays as it is.

import { rules } from "../data.js";
import { arrays, run } from "../machine.js";
import { borrow, classOf, realOf } from "../network.js";
import { range, sizeOf } from "../views.js";

const SLICE = 8;
const PATIENCE = 2000;
const PAUSE = 120;
const COARSE_SIDES = { 1: [31, 121], 2: [11, 21, 41, 81] };

/** Milliseconds for one point, as last measured. */
let cost = 0.02;
let timer;

/** For each of an entry's first units, its value at each point. For classes, also the winner and its lead. */
function gatherer(entry, points) {
  const units = range(Math.min(sizeOf(entry.shape), rules.mostUnits)).map(() => new Float64Array(points));
  const [winners, leads] = entry.classes ? [new Int32Array(points), new Float64Array(points)] : [];
  function take(point) {
    for (let cell = 0; cell < units.length; cell++) units[cell][point] = realOf(entry, cell);
    if (winners) leads[point] = leadOf(entry, (winners[point] = classOf(entry)));
  }
  return { entry, units, winners, leads, take };
}

function leadOf(output, winner) {
  const size = arrays[output.array].length;
  if (size === 1) return Math.abs(realOf(output, 0) - 0.5);
  let second = -Infinity;
  for (let cell = 0; cell < size; cell++) if (cell !== winner) second = Math.max(second, realOf(output, cell));
  return realOf(output, winner) - second;
}

export const stopSweep = () => clearTimeout(timer);

/**
 * Call `show` with a coarse grid at once, and with a fine one when the reader pauses. The first axis moves fastest.
 * The work is done in slices, so that the page keeps answering.
 */
export function sweep(axes, entries, show) {
  const sides = [...COARSE_SIDES[axes.length], rules.mostPoints[axes.length]];
  const finestWithin = time => sides.findLast(side => side ** axes.length * cost <= time) ?? sides[0];

  function start(side) {
    const points = side ** axes.length;
    const gatherers = entries.map(entry => gatherer(entry, points));
    let point = 0;
    let spent = 0;

    function work(until) {
      do {
        axes.forEach(({ entry, cell, ends: [low, high] }, axis) => {
          const value = low + ((high - low) * (Math.floor(point / side ** axis) % side)) / (side - 1);
          arrays[entry.array][cell] = entry.limits ? Math.round(value) : value;
        });
        run();
        for (const each of gatherers) each.take(point);
      } while (++point < points && performance.now() < until);
    }

    (function slice() {
      const began = performance.now();
      borrow(() => work(began + SLICE));
      spent += performance.now() - began;
      if (point < points) return (timer = setTimeout(slice));
      cost = Math.max(spent, 0.1) / points;
      const finer = finestWithin(PATIENCE);
      show(side, gatherers, finer <= side);
      if (finer > side) timer = setTimeout(start, PAUSE, finer);
    })();
  }

  stopSweep();
  start(finestWithin(SLICE / 2));
}
