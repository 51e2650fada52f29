// The frame of a plot's panel: its size, its axes, and the marks for the rows that lie in it.

import { extentOf, ink, muted, palette } from "../colours.js";
import { html, svg, svgText } from "../dom.js";
import { figure } from "../figures.js";
import { shareOf, ticks } from "../ranges.js";

const LARGE = { left: 44, top: 6, width: 264, height: 232, right: 12, below: 40 };
const SMALL = { left: 2, top: 2, width: 92, height: 92, right: 2, below: 2 };

export const colourOf = kind => palette[kind % palette.length];

export class Frame {
  /**
   * The network was run at `side` places along each axis. Each row has its `place` along them, and `isOff` the slice
   * if it differs from the present input in a value that is not plotted. A small frame has no labels and no rows.
   */
  constructor({ axes, side, rows }, title, isSmall) {
    Object.assign(this, isSmall ? SMALL : LARGE, { axes, side, title, isSmall, rows: isSmall ? [] : rows });
    this.bottom = this.top + this.height;
    this.outerWidth = this.left + this.width + this.right;
    this.outerHeight = this.bottom + this.below;
    /** The ends of the upright axis. Curves set their own. */
    this.upright = axes[1]?.ends;
  }

  x(value) {
    return this.left + this.width * shareOf(value, this.axes[0].ends);
  }

  y(value) {
    return this.bottom - this.height * shareOf(value, this.upright);
  }

  paper(attributes) {
    return svg("rect", { x: this.left, y: this.top, width: this.width, height: this.height, ...attributes });
  }

  /** A row's marker. The more rows there are, the smaller each is. */
  mark({ place, isOff }, height, kind, fill) {
    const radius = this.rows.length <= 20 ? 5.5 : this.rows.length <= 150 ? 3.5 : 2.2;
    const shape = marker(this.x(place[0]), this.y(height), radius, kind, fill);
    if (isOff) shape.setAttribute("opacity", 0.4);
    return shape;
  }

  /** The whole drawing, with the axes between its two layers. */
  around(below, above) {
    const viewBox = `0 0 ${this.outerWidth} ${this.outerHeight}`;
    const name = `${this.title} over ${this.axes.map(axis => axis.label).join(" and ")}`;
    const axes = [this.paper({ fill: "none", stroke: muted }), ...(this.isSmall ? [] : this.#labels())];
    return svg("svg", { viewBox, role: "img", "aria-label": name }, below, axes, above);
  }

  #labels() {
    const [across, up] = this.axes;
    const tick = (value, x, y, anchor) => svgText(figure(value, 6), x, y, 11, { fill: muted, "text-anchor": anchor });
    return [
      ...ticks(across.ends, 5).map(value => tick(value, this.x(value), this.bottom + 11, "middle")),
      ...ticks(this.upright, 5).map(value => tick(value, this.left - 4, this.y(value), "end")),
      svgText(across.label, this.left + this.width / 2, this.bottom + 29, 13, { fill: ink }),
      up && svgText(up.label, -this.top - this.height / 2, 8, 13, { fill: ink, transform: "rotate(-90)" }),
    ];
  }
}

/** Circles, squares and triangles tell kinds apart in grey too. */
export function marker(x, y, r, kind, fill = colourOf(kind)) {
  const pen = { fill, stroke: fill === ink ? "#fff" : ink, "stroke-width": r / 6 };
  if (kind % 3 === 0) return svg("circle", { cx: x, cy: y, r, ...pen });
  if (kind % 3 === 1) return svg("rect", { x: x - r, y: y - r, width: 2 * r, height: 2 * r, ...pen });
  return svg("path", { d: `M${x} ${y - 1.25 * r}l${1.25 * r} ${2.1 * r}h${-2.5 * r}z`, ...pen });
}

export const keyItem = (name, ...shapes) =>
  html("span", {}, svg("svg", { viewBox: "0 0 24 16", "aria-hidden": "true" }, shapes), name);

/** What a small panel has in place of a key. */
export function extentText(values) {
  const [low, high] = extentOf(values);
  return html("small", {}, `${figure(low, 3)} to ${figure(high, 3)}`);
}
