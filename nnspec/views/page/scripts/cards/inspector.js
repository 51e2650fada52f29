// The card below the picture: the chosen cell's sum, and a field for each weight in it.

import { data, entryOf } from "../data.js";
import { byId, html, options } from "../dom.js";
import { choose, onChange, state } from "../network.js";
import { sumFor, workedSum } from "../sums.js";
import { indexText, ravel, sizeOf, unravel } from "../views.js";
import { complain, field } from "./fields.js";

const MOST_FIELDS = 32;
const LONGEST_LABEL = 28;
const LONGEST_SIDE = 600;

/** A long sum scrolls by itself, so that its result stays in sight. */
function lineOf({ symbol, sides }) {
  const shown = sides.map((side, at) =>
    html(
      at === sides.length - 1 ? "b" : "span",
      side.length > LONGEST_SIDE ? { class: "long" } : {},
      // An operator stays with the term after it.
      `= ${side} `.replace(/([=+−]) /g, "$1\u00a0"),
    ),
  );
  return [html("dt", {}, `${symbol} `), html("dd", {}, shown)];
}

/** The cells to offer fields for: the chosen one if it can be changed, or else the parameters that it reads. */
function changeable({ entry, cell }, reads) {
  if (entry.kind !== "value") return [[entry, [cell]]];
  const found = [...reads].map(([array, cells]) => [entryOf(array), [...cells]]);
  return found.filter(([own]) => own?.kind === "parameter");
}

/** Of a parameter with too many cells there is only a note. */
function newFields(groups) {
  const isFew = ([, cells]) => cells.length <= MOST_FIELDS;
  const labelled = (entry, cell) => [
    entry,
    cell,
    entry.labels?.[cell] ?? entry.name.split(".").at(-1) + indexText(cell, entry.shape),
  ];
  const cells = groups.filter(isFew).flatMap(([entry, own]) => own.map(cell => labelled(entry, cell)));
  const fields = cells.map(each => field(...each));
  const note = ([entry]) => html("small", {}, `To change one of ${entry.name}, click it or pick it above.`);
  const notes = groups.filter(group => !isFew(group)).map(note);
  const longest = Math.max(4, ...cells.map(([, , label]) => label.length));
  byId("weights").style.setProperty("--letters", Math.min(longest, LONGEST_LABEL));
  byId("weights").replaceChildren(...fields.map(each => each.element), ...notes);
  return fields;
}

function startPicker() {
  const [name, index, message] = ["name", "index", "misfit"].map(byId);
  name.append(...options(data.entries.map(entry => entry.name)));
  name.addEventListener("change", () => choose({ entry: data.entries[name.value], cell: 0 }, true));
  index.addEventListener("input", () => {
    const entry = data.entries[name.value];
    const typed = (index.value.match(/[^\s,[\]]+/g) ?? []).map(word => (/^\d+$/.test(word) ? Number(word) : NaN));
    const fits = typed.length === entry.shape.length && typed.every((at, axis) => at < entry.shape[axis]);
    const [first, last] = [0, sizeOf(entry.shape) - 1].map(cell => unravel(cell, entry.shape).join(", "));
    complain(index, message, fits ? "" : `Give an index from [${first}] to [${last}].`);
    if (fits) choose({ entry, cell: ravel(typed, entry.shape) }, true);
  });

  return ({ entry, cell }) => {
    name.value = data.entries.indexOf(entry);
    byId("about").textContent = [entry.labels?.[cell], entry.about, !entry.lines && entry.shape.join("×")]
      .filter(Boolean)
      .join(", ");
    if (document.activeElement === index) return;
    complain(index, message, "");
    index.value = unravel(cell, entry.shape).join(", ");
  };
}

export function startInspector(first) {
  const showPicker = startPicker();
  // The last sum stays when the pointer leaves, so that it can be read and copied.
  let shown = first;
  let fields = [];
  let offered = null;

  /** The fields stay while they are for the same cells, so that typing and dragging can go on. */
  function offer(groups) {
    const key = JSON.stringify(groups.map(([entry, cells]) => [entry.array, cells]));
    if (key !== offered) fields = newFields(groups);
    offered = key;
  }

  onChange(changed => {
    shown = state.chosen ?? shown;
    const { lines, reads } = state.chosen ? sumFor(shown, changed) : workedSum(shown);
    showPicker(shown);
    byId("sum").replaceChildren(...lines.flatMap(lineOf));
    byId("release").hidden = !state.isHeld;
    offer(changeable(shown, reads));
    for (const each of fields) each.show();
  });
  byId("release").addEventListener("click", () => choose(null));
}
