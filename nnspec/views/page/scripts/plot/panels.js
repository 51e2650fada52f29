// Which panels an output or a layer gets, and a panel's place on the page, with the ring at the present input.

import { palette } from "../colours.js";
import { data, rules } from "../data.js";
import { html, onDrag } from "../dom.js";
import { arrays } from "../machine.js";
import { setCell } from "../network.js";
import { roundStep, shareOf, tableOf } from "../ranges.js";
import { range, shortLabelOf, sizeOf } from "../views.js";
import { curves } from "./curves.js";
import { Frame } from "./frame.js";
import { classMap, valueMap } from "./maps.js";

const STEPS_OF_A_DRAG = 300;

/** For what a sweep has gathered: each panel's frame, its drawing and its key. */
export function panelsOf(gathered, grid) {
  const { entry, units, winners } = gathered;
  const size = sizeOf(entry.shape);
  const isMap = grid.axes.length > 1;
  const isOutput = entry.kind === "output";
  const targets = data.rows.hasTargets && Number.isInteger(entry.target) && tableOf(entry.target);
  const targetOf = targets ? (row, unit) => targets[row * size + unit] : undefined;
  const names = units.map((_, cell) => shortLabelOf(entry, cell));

  // Where one class wins throughout, the values tell more.
  if (isMap && winners?.some(winner => winner !== winners[0])) {
    const largest = row => range(size).reduce((a, b) => (targetOf(row, b) > targetOf(row, a) ? b : a));
    const classOf = size > 1 ? largest : row => Number(targetOf(row, 0) > 0.5);
    const frame = new Frame(grid, `${entry.name}: ${size > 1 ? "the largest" : "above one half"}`, false);
    return [[frame, ...classMap(frame, entry.classes, gathered, targetOf && classOf)]];
  }
  if (!isMap && isOutput && size <= palette.length) {
    const frame = new Frame(grid, size > 1 ? entry.name : names[0], false);
    return [[frame, ...curves(frame, names, units, targetOf)]];
  }
  return units.map((values, unit) => {
    const frame = new Frame(grid, names[unit], !isOutput || size > rules.mostLargeMaps);
    const own = targetOf && (row => targetOf(row, unit));
    return [frame, ...(isMap ? valueMap(frame, values, own) : curves(frame, [names[unit]], [values], own))];
  });
}

/** It outlasts the drawings that it shows, so that a drag goes on while they change. */
export class Panel {
  #caption = html("figcaption");
  #drawing = html("div");
  #key = html("div");
  #ring = html("div", { class: "ring" });
  #area = html("div", { class: "area" }, this.#ring);
  #axes = [];
  element = html("figure", {}, this.#caption, html("div", { class: "sheet" }, this.#drawing, this.#area), this.#key);

  constructor() {
    // A finger that lands beside the ring may be scrolling the page, so it must tap.
    let isDragged = false;
    onDrag(this.#area, (event, isFirst) => {
      if (isFirst) isDragged = event.pointerType !== "touch" || event.target === this.#ring;
      if (isDragged) this.#moveInput(event);
    });
    this.#area.addEventListener("click", event => this.#moveInput(event));
  }

  show(frame, drawing, key) {
    const { top, right, below, left, outerWidth, outerHeight } = frame;
    const margins = [top / outerHeight, right / outerWidth, below / outerHeight, left / outerWidth];
    this.#area.style.inset = margins.map(percent).join(" ");
    this.#axes = frame.axes;
    this.element.className = `${frame.isSmall ? "small" : "large"} ${frame.axes.length > 1 ? "map" : "curve"}`;
    this.#caption.textContent = frame.title;
    this.#drawing.replaceChildren(drawing);
    this.#key.replaceChildren(key || "");
    this.showInput();
  }

  showInput() {
    const [x, y = 0.5] = this.#axes.map(({ entry, cell, ends }) => shareOf(arrays[entry.array][cell], ends));
    this.#ring.hidden = ![x, y].every(share => Math.abs(share - 0.5) <= 0.5001);
    Object.assign(this.#ring.style, { left: percent(x), top: percent(1 - y) });
  }

  #moveInput({ clientX, clientY }) {
    const box = this.#area.getBoundingClientRect();
    const shares = [(clientX - box.left) / box.width, (box.bottom - clientY) / box.height];
    this.#axes.forEach(({ entry, cell, ends: [low, high] }, axis) => {
      const step = entry.limits ? 1 : roundStep((high - low) / STEPS_OF_A_DRAG);
      const value = low + (high - low) * Math.min(Math.max(shares[axis], 0), 1);
      setCell(entry, cell, Number((Math.round(value / step) * step).toPrecision(12)));
    });
  }
}

const percent = share => `${100 * share}%`;
