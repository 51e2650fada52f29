// A panel of curves over one of the input's values.

import { ink, rule } from "../colours.js";
import { rules } from "../data.js";
import { html, svg } from "../dom.js";
import { rounded, shareOf, spanOf, ticks } from "../ranges.js";
import { range } from "../views.js";
import { colourOf, extentText, keyItem } from "./frame.js";

/** The drawing and its key. `targetOf(row, unit)` is given if the rows have targets. */
export function curves(frame, names, units, targetOf) {
  const targets = targetOf ? frame.rows.flatMap(({ row }) => units.map((_, unit) => targetOf(row, unit))) : [];
  frame.upright = rounded(spanOf(units, targets), 7);
  const kindOf = unit => (units.length > 1 ? unit : 1);
  const stroke = (unit, d) => {
    const pen = { stroke: colourOf(kindOf(unit)), "stroke-dasharray": rules.dashes[unit % rules.dashes.length] };
    return svg("path", { d, fill: "none", "stroke-width": 2.2, "stroke-linejoin": "round", ...pen });
  };
  const rowMarks = each => {
    if (!targetOf) return svg("path", { d: `M${frame.x(each.place[0])} ${frame.bottom}v-8`, stroke: ink });
    return units.map((_, unit) => frame.mark(each, targetOf(each.row, unit), kindOf(unit)));
  };

  const grid = ticks(frame.upright, frame.isSmall ? 1 : 5).map(value =>
    svg("path", { d: `M${frame.left} ${frame.y(value)}h${frame.width}`, stroke: value ? "#e4e8ec" : rule }),
  );
  const lines = units.map((values, unit) => stroke(unit, brokenLine(frame, values)));
  const drawing = frame.around(grid, [...frame.rows.flatMap(rowMarks), ...lines]);
  if (frame.isSmall) return [drawing, extentText(units[0])];
  const items = names.map((name, unit) => keyItem(name, stroke(unit, "M0 8h24")));
  return [drawing, units.length > 1 && html("div", { class: "key" }, items)];
}

/** It stops where a value is beyond the frame, or is no number. */
function brokenLine(frame, values) {
  const isWithin = at => Math.abs(shareOf(values[at], frame.upright) - 0.5) <= 0.5 + 1e-6;
  const x = at => frame.left + (frame.width * at) / (frame.side - 1);
  const step = at => `${isWithin(at - 1) ? "L" : "M"}${x(at).toFixed(1)} ${frame.y(values[at]).toFixed(1)}`;
  return range(frame.side).filter(isWithin).map(step).join("");
}
