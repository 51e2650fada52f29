// The network as it now is, as a spec. Its record is the present input, with the values that this browser computed.

import { data, inputs } from "./data.js";
import { html } from "./dom.js";
import { exact, isReal } from "./figures.js";
import { arrays } from "./machine.js";
import { flush } from "./network.js";
import { range, sizeOf } from "./views.js";

/** Every YAML reader takes a number with a point for a real. */
function numberText(array, cell) {
  const value = exact(array, cell);
  const text = Object.is(value, -0) ? "-0" : String(value);
  return isReal(array) ? text.replace(/^(-?\d+)(e|$)/, "$1.0$2") : text;
}

/** A list on one line, or else lists under one another. The first line has no indent of its own. */
function nested(array, [length, ...inner], start, indent) {
  if (length === undefined) return numberText(array, start);
  if (!inner.length) {
    return `[${range(length)
      .map(at => numberText(array, start + at))
      .join(", ")}]`;
  }
  const items = range(length).map(at => `- ${nested(array, inner, start + at * sizeOf(inner), `${indent}  `)}`);
  return items.join(`\n${indent}`);
}

/** What follows the colon of a key that has this indent. */
const valueText = (array, shape, indent) =>
  (shape.length > 1 ? `\n${indent}  ` : " ") + nested(array, shape, 0, `${indent}  `);

export function specText() {
  const spec = data.spec.map((piece, at) => {
    if (typeof piece === "string") return piece;
    const [array, shape] = piece;
    const [indent] = data.spec[at - 1]
      .split("\n")
      .at(-1)
      .match(/^[ -]*/);
    return valueText(array, shape, " ".repeat(indent.length));
  });
  const given = inputs.map(({ key, array, shape }) => [key, array, shape]);
  const known = [...given, ...data.rows.replay.expected].filter(([, array]) => arrays[array].every(Number.isFinite));
  const record = known.map(
    ([name, array, shape]) => `  ${JSON.stringify(name)}:${valueText(array, [1, ...shape], "  ")}\n`,
  );
  return [...spec, ...(given.every(each => known.includes(each)) ? ["record:\n", ...record] : [])].join("");
}

export function download() {
  flush();
  const href = URL.createObjectURL(new Blob([specText()], { type: "application/yaml" }));
  html("a", { href, download: data.fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
