// The picture of the network: it redraws its marks, and outlines the chosen cell, what that reads, and the winners.

import { data } from "../data.js";
import { byId, svg } from "../dom.js";
import { movesValues, onChange, state, winnersOf } from "../network.js";
import { sumFor } from "../sums.js";
import { markOf } from "./marks.js";
import { nameSpots, startPointing } from "./pointing.js";

export function startPicture() {
  const picture = byId("picture").firstElementChild;
  const marks = [...picture.querySelectorAll("[data-mark]")].map(markOf);
  const pointable = marks.filter(mark => mark.spots && mark.entry);
  const halo = svg("path");
  const outlines = ["read", "won", "chosen"].map(id => svg("path", { id }));
  picture.lastElementChild.append(svg("g", { id: "outlines" }, halo, outlines));
  startPointing(picture, marks, pointable);

  /** Each of the outlines goes round the cells that its function gives for a mark. They share a white edge. */
  function outline(...choices) {
    const paths = choices.map(cellsOf =>
      pointable.map(mark => (cellsOf(mark) ? mark.border(cellsOf(mark)) : "")).join(""),
    );
    outlines.forEach((line, at) => line.setAttribute("d", paths[at]));
    halo.setAttribute("d", paths.join(""));
  }

  onChange(changed => {
    for (const mark of marks) {
      if (mark.entry?.kind === "parameter" ? changed.has("weights") : movesValues(changed)) {
        mark.group.replaceChildren(...mark.draw());
      }
    }

    const { chosen } = state;
    const { reads } = sumFor(chosen, changed);
    const own = new Set([chosen?.cell]);
    const racing = data.outputs.filter(output => output.hasWinner && output.shape.at(-1) > 1);
    const winners = new Map(racing.map(output => [output.array, new Set(winnersOf(output))]));
    outline(
      mark => !mark.isRound && reads.get(mark.array),
      mark => winners.get(mark.array),
      mark => mark.entry === chosen?.entry && own,
    );
    nameSpots(pointable, winners);
    fade(marks, mark => (mark.entry === chosen?.entry ? own : reads.get(mark.array))?.has(mark.cell));
  });
}

/** The weights that play no part in the chosen cell step back, if any of those in the picture does. */
function fade(marks, isUsed) {
  const lines = marks.filter(mark => mark.fades);
  const hasUsed = lines.some(isUsed);
  for (const mark of lines) mark.group.classList.toggle("faded", hasUsed && !isUsed(mark));
}
