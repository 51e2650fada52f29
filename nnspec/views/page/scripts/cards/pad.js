// A large input as a picture to draw on. A list is folded, so that 784 pixels make their 28×28.

import { extentOf, levelOf, shade } from "../colours.js";
import { html, onDrag } from "../dom.js";
import { arrays } from "../machine.js";
import { setCell } from "../network.js";
import { tableOf } from "../ranges.js";
import { range } from "../views.js";
import { objection } from "./fields.js";

const CELLS_TO_A_BRUSH = 20;

export function pad(entry) {
  const [[channels, rows, columns], strides] = entry.picture;
  const values = arrays[entry.array];
  const cellAt = (channel, row, column) => channel * strides[0] + row * strides[1] + column * strides[2];
  const { paper, ink, peak, low, high } = tonesOf(entry);
  const isColour = channels === 3;
  const layers = isColour ? range(3) : [0];

  const canvas = html("canvas", {
    width: columns,
    height: rows,
    role: "img",
    "aria-label": `${entry.name}: draw on it`,
  });
  canvas.style.aspectRatio = Math.min(Math.max(columns / rows, 0.75), 4);
  const brush = html("input", { type: "number", step: "any", value: Number(ink.toPrecision(3)) });
  const eraser = html("input", { type: "checkbox" });
  const clear = html("button", { onclick: () => values.forEach((_, cell) => setCell(entry, cell, paper)) }, "Clear");

  /** A soft, round dab on all channels. On a small picture it is one cell. */
  function dab(x, y, tone) {
    const radius = Math.min(rows, columns) / CELLS_TO_A_BRUSH;
    const reach = radius < 0.7 ? 0 : Math.ceil(radius);
    for (let row = Math.max(Math.floor(y) - reach, 0); row <= Math.min(y + reach, rows - 0.5); row++) {
      for (let column = Math.max(Math.floor(x) - reach, 0); column <= Math.min(x + reach, columns - 0.5); column++) {
        const cover = reach ? Math.min(radius + 0.5 - Math.hypot(column + 0.5 - x, row + 0.5 - y), 1) : 1;
        for (const cell of range(channels).map(channel => cellAt(channel, row, column))) {
          if (cover > 0 && cell < values.length) paint(cell, tone, cover);
        }
      }
    }
  }

  /** Within a stroke a cell keeps its strongest cover, so that a slow hand makes no thicker line. */
  let stroke;
  let last;
  function paint(cell, tone, cover) {
    const [before, covered] = stroke.get(cell) ?? [values[cell], 0];
    const mixed = before + (tone - before) * cover;
    if (cover <= covered) return;
    stroke.set(cell, [before, cover]);
    setCell(entry, cell, entry.limits ? Math.round(mixed) : Number(mixed.toPrecision(3)));
  }

  onDrag(canvas, (event, isFirst) => {
    const box = canvas.getBoundingClientRect();
    const tone = eraser.checked ? paper : brush.valueAsNumber;
    const [x, y] = [
      ((event.clientX - box.left) / box.width) * columns,
      ((event.clientY - box.top) / box.height) * rows,
    ];
    if (isFirst) [stroke, last] = [new Map(), [x, y]];
    brush.setCustomValidity(objection(entry, tone));
    if (!brush.reportValidity()) return;
    const dabs = Math.ceil(2 * Math.hypot(x - last[0], y - last[1])) + 1;
    for (let at = 1; at <= dabs; at++) {
      dab(last[0] + ((x - last[0]) * at) / dabs, last[1] + ((y - last[1]) * at) / dabs, tone);
    }
    last = [x, y];
  });

  function colourAt(row, column) {
    const own = layers.map(channel => values[cellAt(channel, row, column)]);
    if (isColour) return own.map(value => (255 * (value - low)) / (high - low));
    const rgb = parseInt(shade(levelOf(own[0] - (entry.zero ?? 0), peak)).slice(1), 16);
    return [rgb >> 16, (rgb >> 8) & 255, rgb & 255];
  }

  function show() {
    const image = new ImageData(columns, rows);
    for (let at = 0; at < rows * columns; at++) {
      image.data.set([...colourAt(Math.floor(at / columns), at % columns), 255], 4 * at);
    }
    canvas.getContext("2d").putImageData(image, 0, 0);
  }

  const tools = html(
    "div",
    { class: "tools" },
    html("label", {}, "Ink ", brush),
    html("label", {}, eraser, " Erase"),
    clear,
  );
  const note =
    channels > layers.length && html("small", {}, `The first of ${channels} channels. The brush paints all.`);
  return { element: html("div", { class: "pad" }, canvas, tools, note), show };
}

/** The paper is the value that most of the rows' cells have, if there is one, and the ink the farthest from it. */
function tonesOf(entry) {
  const table = tableOf(entry.array);
  const zero = entry.zero ?? 0;
  let [low, high] = extentOf(table);
  if (low === high) high = entry.limits?.[1] ?? low + 1;
  const isCommon = tone => table.filter(value => value === tone).length > table.length / 2;
  const paper = [low, high].find(isCommon) ?? Math.min(Math.max(zero, low), high);
  return { paper, ink: paper === high ? low : high, peak: Math.max(high - zero, zero - low), low, high };
}
