// The parts of the picture that follow the values. Python laid each out, and left its kind and its facts on a group.
//
// A mark has an `array` that it shows and a way to `draw` itself. One that can be pointed at has `spots` too,
// which are its cells with their boxes, and can give a `border` round some of them.

import { extentOf, ink, inkOn, levelOf, peakOf, rule, shade, signColour } from "../colours.js";
import { data, entryOf, inputs } from "../data.js";
import { figureWidth, setAttributes, svg, svgText } from "../dom.js";
import { figure, figureAt, isReal, short } from "../figures.js";
import { arrays } from "../machine.js";
import { state } from "../network.js";
import { range } from "../views.js";
import { HeatMap } from "./heat.js";

const brief = (array, cell) =>
  data.circleDigits ? figureAt(array, cell, data.circleDigits) : short(arrays[array][cell]);

function weightFigure(array, cell) {
  const value = arrays[array][cell];
  const isLost = value !== 0 && Math.abs(value) < 0.005 && !data.circleDigits;
  return isLost ? figure(value, 1) : brief(array, cell);
}

const kinds = {
  heat: facts => new HeatMap(facts),

  neuron: ({ array, cell, zero, x, y, radius }) => ({
    array,
    spots: [{ cell, x: x - radius, y: y - radius, width: 2 * radius, height: 2 * radius }],
    isRound: true,
    border(cells) {
      const r = radius + 3.5;
      return cells.has(cell) ? `M${x - r} ${y}a${r} ${r} 0 0 0 ${2 * r} 0a${r} ${r} 0 0 0 ${-2 * r} 0` : "";
    },
    draw() {
      const level = levelOf(arrays[array][cell] - zero, Math.max(peakOf(arrays[array], zero), 1));
      const text = brief(array, cell);
      const size = Math.min(0.62 * radius, (2 * radius - 4) / figureWidth(text));
      return [
        svg("circle", { cx: x, cy: y, r: radius, fill: shade(level), stroke: ink, "stroke-width": 1.3 }),
        svgText(text, x, y, size, { fill: inkOn(level) }),
      ];
    },
  }),

  /** Its scale stays that of the legend, so that one weight's change leaves the other lines alone. */
  edge: ({ array, cell, peak, thickest }, line) => ({
    array,
    cell,
    fades: true,
    draw() {
      const weight = arrays[array][cell];
      const strength = Math.min(Math.abs(weight) / (peak || 1), 2);
      const pen = { "stroke-width": 0.5 + thickest * strength, "stroke-opacity": 0.4 + 0.5 * strength };
      return [setAttributes(line, { stroke: signColour(weight), ...pen })];
    },
  }),

  tag: ({ array, cell, x, y }) => ({
    array,
    cell,
    fades: true,
    draw() {
      const text = weightFigure(array, cell);
      const width = 12 * figureWidth(text) + 8;
      const stroke = signColour(arrays[array][cell]);
      return [
        svg("rect", { x: x - width / 2, y: y - 8, width, height: 16, rx: 8, fill: "#fff", stroke }),
        svgText(text, x, y, 12, { fill: ink }),
      ];
    },
  }),

  bias: ({ array, cell }, text) => ({ array, cell, draw: () => saying(text, `bias ${weightFigure(array, cell)}`) }),

  biases: ({ array }, text) => ({
    array,
    draw: () =>
      saying(
        text,
        `b ${range(arrays[array].length)
          .map(cell => weightFigure(array, cell))
          .join(", ")}`,
      ),
  }),

  /** What is there only for a reader without JavaScript. */
  still: () => ({ draw: () => [] }),

  /** A target is that of a row, and not of what a reader has made of it. */
  target: ({ array, cell }, text) => ({
    array,
    draw: () => saying(text, state.isEdited ? "" : `target ${short(arrays[array][cell])}`),
  }),

  extent: ({ array }, text) => ({
    array,
    draw() {
      const digits = end => (!isReal(array) ? 10 : Math.abs(end) >= 1e3 && Math.abs(end) < 1e4 ? 4 : 3);
      return saying(
        text,
        extentOf(arrays[array])
          .map(end => figure(end, digits(end)))
          .join(" to "),
      );
    },
  }),

  /** The token at a step. A longer one than the layout expected is squeezed. */
  word: ({ input, cell, room }, text) => ({
    draw() {
      const { array, words } = inputs.find(each => each.key === input);
      const word = words[arrays[array][cell]];
      const isLong = word.length * 0.5 * text.getAttribute("font-size") > room;
      return saying(setAttributes(text, { textLength: isLong && room, lengthAdjust: "spacingAndGlyphs" }), word);
    },
  }),

  /** Grey over the steps that a mask skips. */
  veil: ({ array, box: [x, y, width, height] }) => ({
    draw() {
      const steps = arrays[array].length;
      const pitch = width / steps;
      const skipped = range(steps).filter(step => arrays[array][step] === 0);
      const d = skipped.map(step => `M${x + step * pitch} ${y}h${pitch}v${height}h${-pitch}z`).join("");
      return [svg("path", { d, fill: rule, "fill-opacity": 0.85, "pointer-events": "none" })];
    },
  }),
};

function saying(element, text) {
  element.textContent = text;
  return [element];
}

export function markOf(group) {
  const [kind, facts] = JSON.parse(group.dataset.mark);
  const mark = kinds[kind](facts, group.firstElementChild);
  return Object.assign(mark, { group, entry: entryOf(mark.array) });
}
