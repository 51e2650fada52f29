// The card for the plot: when it is computed again, and which rows lie on it.

import { data, inputs } from "../data.js";
import { byId, options } from "../dom.js";
import { arrays } from "../machine.js";
import { onChange, rowOf } from "../network.js";
import { columnOf } from "../ranges.js";
import { range, sizeOf } from "../views.js";
import { candidates, startAxes } from "./axes.js";
import { Panel, panelsOf } from "./panels.js";
import { stopSweep, sweep } from "./sweep.js";

/** With more inputs than this, two of them tell little, and the card starts closed. */
const MOST_VALUES_UNASKED = 16;
const layers = data.entries.filter(entry => entry.kind === "value");

/** Whether other values for the inputs differ from the present ones anywhere but along the axes. */
function differsOffAxes(axes, valuesOf) {
  const isAxis = (entry, cell) => axes.some(axis => axis.entry === entry && axis.cell === cell);
  return inputs.some((entry, at) =>
    valuesOf(entry, at).some((value, cell) => !Object.is(value, arrays[entry.array][cell]) && !isAxis(entry, cell)),
  );
}

/** The page's rows that lie within the axes. Those on the slice come last, to lie on top. */
function rowsWithin(axes) {
  const columns = axes.map(({ entry, cell }) => columnOf(entry.array, cell));
  const rows = range(data.rows.areGiven ? data.rows.count : 0).map(row => ({
    row,
    place: columns.map(column => column[row]),
    isOff: differsOffAxes(axes, (entry, at) => rowOf(data.rows.values[at][1], row, sizeOf(entry.shape))),
  }));
  const isWithin = ({ place }) =>
    axes.every(({ ends: [low, high] }, axis) => place[axis] >= low && place[axis] <= high);
  return rows.filter(isWithin).sort((a, b) => b.isOff - a.isOff);
}

export function startPlot() {
  const card = byId("plot");
  const picker = byId("units");
  const holder = byId("panels");
  const panels = [];
  card.hidden = !candidates.length;
  if (card.hidden) return;
  card.open = candidates.length <= MOST_VALUES_UNASKED && inputs.every(entry => entry.shape.length === 1);
  picker.append(...options(layers.map(entry => entry.name)));
  const axesNow = startAxes(compute);
  /** The inputs as they were for the last sweep. */
  let swept = null;

  function compute() {
    swept = inputs.map(entry => arrays[entry.array].slice());
    if (!card.open) return stopSweep();
    const axes = axesNow();
    const rows = rowsWithin(axes);
    byId("slice").hidden = axes.length === swept.reduce((size, own) => size + own.length, 0);
    holder.ariaBusy = "true";
    sweep(axes, [...data.outputs, layers[picker.value]].filter(Boolean), (side, gathered, isFinal) => {
      show(gathered.flatMap(each => panelsOf(each, { axes, side, rows })));
      holder.ariaBusy = String(!isFinal);
    });
  }

  function show(contents) {
    for (const { element } of panels.splice(contents.length)) element.remove();
    contents.forEach((content, at) => {
      if (!panels[at]) holder.append((panels[at] = new Panel()).element);
      panels[at].show(...content);
    });
  }

  picker.addEventListener("change", compute);
  card.addEventListener("toggle", compute);
  onChange(changed => {
    if (!card.open) return;
    // To move along the axes moves only the ring.
    if (!swept || changed.has("weights") || differsOffAxes(axesNow(), (_, at) => swept[at])) compute();
    for (const panel of panels) panel.showInput();
  });
}
