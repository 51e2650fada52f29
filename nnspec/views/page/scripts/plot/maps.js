// Panels over two of the input's values: bands of one value, or the regions of classes.
// Each gives a drawing and its key. `targetOf(row)` is given if the rows have targets.

import { ink, palette, rule, shade, STEPS } from "../colours.js";
import { rules } from "../data.js";
import { html, svg } from "../dom.js";
import { figure } from "../figures.js";
import { roundStep, spanOf } from "../ranges.js";
import { range } from "../views.js";
import { contour } from "./contours.js";
import { extentText, keyItem, marker } from "./frame.js";

const MOST_KEYS = 12;

/** The paths fill a unit square. Grey shows where no value is finite. */
function map(frame, paths, markRow) {
  const transform = `matrix(${frame.width} 0 0 ${-frame.height} ${frame.left} ${frame.bottom})`;
  const regions = svg("g", { transform, "fill-rule": "evenodd" }, paths);
  return frame.around([frame.paper({ fill: rule }), regions], frame.rows.map(markRow));
}

/** Band n holds the values that are nearest to n steps. Only zero has no colour. */
export function valueMap(frame, values, targetOf) {
  const [low, high] = spanOf([values]);
  const palest = Math.min(Math.max(0, low), high);
  const reach = Math.max(high - palest, palest - low);
  const step = roundStep(reach / rules.bands);
  const first = Math.round(low / step);
  const bands = range(Math.round(high / step) - first + 1).map(at => first + at);

  function fillOf(band) {
    if (!bands.includes(band)) return ink;
    const share = Math.max(-1, Math.min(1, (band * step - palest) / reach));
    return shade(Math.round(share * (STEPS - 3)) + Math.sign(band));
  }

  function region(band) {
    const edge = (band - 0.5) * step;
    const isInside = node => (band === first ? Number.isFinite(values[node]) : values[node] >= edge);
    return svg("path", { d: contour(frame.side, isInside, node => Math.abs(values[node] - edge)), fill: fillOf(band) });
  }

  const markRow = each => frame.mark(each, each.place[1], 0, fillOf(Math.round(targetOf?.(each.row) / step)));
  const drawing = map(frame, bands.map(region), markRow);
  if (frame.isSmall) return [drawing, extentText(values)];
  const cells = bands.map((band, x) => svg("rect", { x, width: 1, height: 1, fill: fillOf(band) }));
  const strip = svg("svg", { viewBox: `0 0 ${bands.length} 1`, preserveAspectRatio: "none" }, cells);
  return [drawing, html("div", { class: "key scale" }, figure(first * step, 6), strip, figure(bands.at(-1) * step, 6))];
}

/** `leads` says how far each point's winner is ahead. */
export function classMap(frame, names, { winners, leads }, targetOf) {
  const wanted = targetOf ? frame.rows.map(({ row }) => targetOf(row)) : [];
  const classes = [...new Set([...winners, ...wanted])].sort((a, b) => a - b);
  // A class keeps its colour from plot to plot, where there are enough for all.
  const kindOf = each => (names.length <= palette.length ? each : classes.indexOf(each));
  const tintOf = each => rules.tints[kindOf(each) % palette.length];

  function region(each) {
    const isInside = node => winners[node] === each && Number.isFinite(leads[node]);
    return svg("path", { class: "region", d: contour(frame.side, isInside, node => leads[node]), fill: tintOf(each) });
  }

  function item(each) {
    const swatch = svg("rect", { width: 24, height: 16, fill: tintOf(each) });
    return keyItem(names[each], swatch, targetOf && marker(12, 8, 3.5, kindOf(each)));
  }

  const look = row => (targetOf ? [kindOf(targetOf(row))] : [0, ink]);
  const drawing = map(frame, classes.map(region), each => frame.mark(each, each.place[1], ...look(each.row)));
  const more = classes.length > MOST_KEYS && `${classes.length - MOST_KEYS} more`;
  return [drawing, html("div", { class: "key" }, classes.slice(0, MOST_KEYS).map(item), more)];
}
