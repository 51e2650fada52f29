// A heat map in the picture. Python has chosen its tiles, and which cell each row and column of them shows.

import { inkOn, levelOf, outline, peakOf, shade } from "../colours.js";
import { rules } from "../data.js";
import { figureWidth, svg, svgText } from "../dom.js";
import { short } from "../figures.js";
import { arrays } from "../machine.js";

export class HeatMap {
  constructor({ array, zero, scale, tiles, rows, columns, size: [width, height], last }) {
    Object.assign(this, { array, zero, scale, tiles, rows, columns, width, height, last });
  }

  /** Call `visit(cell, column, row)` for each cell of a tile. */
  #each([first], visit) {
    this.rows.forEach((down, row) =>
      this.columns.forEach(
        (right, column) => first + down + right <= this.last && visit(first + down + right, column, row),
      ),
    );
  }

  /** Each cell that is shown, with its box. */
  get spots() {
    return (this.known ??= this.tiles.flatMap(tile => {
      const { width, height } = this;
      const [, left, top] = tile;
      const found = [];
      this.#each(tile, (cell, column, row) =>
        found.push({ cell, x: left + column * width, y: top + row * height, width, height }),
      );
      return found;
    }));
  }

  /** What the darkest shade stands for. A gate is darkest at 1, and thin attention would vanish beside its peaks. */
  #peak(values) {
    if (this.scale !== "thin") return Math.max(peakOf(values, this.zero), this.scale === "gate" ? 1 : 0);
    const shown = Float64Array.from(this.spots, ({ cell }) => values[cell]).sort();
    return shown[Math.floor(0.98 * (shown.length - 1))] || peakOf(values);
  }

  draw() {
    const values = arrays[this.array];
    const peak = this.#peak(values);
    const level = cell => levelOf(values[cell] - this.zero, peak);
    return [...this.tiles.flatMap(tile => this.#tile(tile, level)), ...this.#figures(values, level, peak)];
  }

  /** A path for each shade, of strokes one cell thick. */
  #tile(tile, level) {
    const [, x, y] = tile;
    const strokes = new Map();
    this.#each(tile, (cell, column, row) => {
      const own = level(cell);
      if (own !== 0) strokes.set(own, `${strokes.get(own) ?? ""}M${column} ${row}h1`);
    });
    const box = { x, y, width: this.width * this.columns.length, height: this.height * this.rows.length };
    const transform = `matrix(${this.width} 0 0 ${this.height} ${x} ${y + this.height / 2})`;
    const paths = [...strokes].map(([own, d]) => svg("path", { d, stroke: shade(own) }));
    return [
      svg("rect", { ...box, fill: shade(0) }),
      svg("g", { transform, "shape-rendering": "crispEdges" }, paths),
      svg("rect", { ...box, fill: "none", stroke: outline }),
    ];
  }

  /** Each cell's number, if all of them fit and two decimals tell something. */
  #figures(values, level, peak) {
    const { width, height } = this;
    if (Math.min(width, height) < rules.smallestWrittenCell || (peak > 0 && peak < 0.05)) return [];
    const texts = this.spots.map(({ cell }) => short(values[cell]));
    const size = Math.min(12, height - 6, (width - 4) / Math.max(...texts.map(figureWidth)));
    if (size < 9) return [];
    return this.spots.map(({ cell, x, y }, at) =>
      svgText(texts[at], x + width / 2, y + height / 2, size, { fill: inkOn(level(cell)) }),
    );
  }

  /** The border between some cells and the rest, as a path. */
  border(cells) {
    const { width, height } = this;
    let path = "";
    for (const tile of this.tiles) {
      const [first, left, top] = tile;
      const has = (column, row) => cells.has(first + this.rows[row] + this.columns[column]);
      this.#each(tile, (cell, column, row) => {
        if (!cells.has(cell)) return;
        const x = left + column * width;
        const y = top + row * height;
        if (!has(column, row - 1)) path += `M${x} ${y}h${width}`;
        if (!has(column, row + 1)) path += `M${x} ${y + height}h${width}`;
        if (!has(column - 1, row)) path += `M${x} ${y}v${height}`;
        if (!has(column + 1, row)) path += `M${x + width} ${y}v${height}`;
      });
    }
    return path;
  }
}
