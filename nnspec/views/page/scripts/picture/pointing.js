// Choosing a cell of the picture with a mouse, a finger or the keyboard.

import { data } from "../data.js";
import { pointIn, setAttributes } from "../dom.js";
import { figureAt } from "../figures.js";
import { choose, state } from "../network.js";
import { labelOf } from "../views.js";

const DIRECTIONS = { ArrowRight: [1, 0], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowUp: [0, -1] };

const middle = ({ x, y, width, height }) => [x + width / 2, y + height / 2];
const isChosen = (mark, cell) => state.chosen?.entry === mark.entry && state.chosen.cell === cell;

/** The spot at which the keyboard stands in a mark. */
const cursorOf = mark => mark.cursor ?? mark.spots[0];

function least(items, cost) {
  let [best, lowest] = [undefined, Infinity];
  for (const item of items) if (cost(item) < lowest) [best, lowest] = [item, cost(item)];
  return best;
}

/** A heat map is one button, which goes by the name of the cell at its cursor. */
export function nameSpots(pointable, winners) {
  for (const mark of pointable) {
    const { cell } = cursorOf(mark);
    const largest = winners.get(mark.array)?.has(cell) ? ", the largest" : "";
    setAttributes(mark.group, {
      "aria-label": `${labelOf(mark.entry, cell)}: ${figureAt(mark.array, cell, data.digits)}${largest}`,
      "aria-pressed": String(state.isHeld && isChosen(mark, cell)),
    });
  }
}

export function startPointing(picture, marks, pointable) {
  const byGroup = new Map(marks.map(mark => [mark.group, mark]));
  const markAt = event => byGroup.get(event.target.closest("[data-mark]"));
  // The picture is one stop for Tab. The arrow keys do the rest.
  let stop = pointable[0];
  for (const mark of pointable) setAttributes(mark.group, { role: "button", tabindex: mark === stop ? 0 : -1 });
  for (const mark of marks) {
    mark.group.classList.toggle("pointable", Boolean(mark.entry && (mark.spots || "cell" in mark)));
  }

  function cellAt(mark, event) {
    if (!mark.spots) return mark.cell;
    const { x, y } = pointIn(mark.group, event);
    mark.cursor = least(mark.spots, spot => (spot.x + spot.width / 2 - x) ** 2 + (spot.y + spot.height / 2 - y) ** 2);
    return mark.cursor.cell;
  }

  function focus(mark) {
    stop.group.tabIndex = -1;
    (stop = mark).group.tabIndex = 0;
    mark.group.focus();
  }

  function toggleHold(mark, cell) {
    choose({ entry: mark.entry, cell }, !(state.isHeld && isChosen(mark, cell)));
  }

  picture.addEventListener("pointermove", event => {
    const mark = markAt(event);
    if (state.isHeld || event.pointerType === "touch") return; // A finger has no hover, and may be scrolling.
    if (!pointable.includes(mark)) return state.chosen && choose(null);
    const cell = cellAt(mark, event);
    if (!isChosen(mark, cell)) choose({ entry: mark.entry, cell });
  });
  picture.addEventListener("pointerleave", () => state.isHeld || choose(null));
  picture.addEventListener("mousedown", event => event.preventDefault()); // Focus would choose before the click does.

  picture.addEventListener("click", event => {
    const mark = markAt(event);
    if (!mark?.group.classList.contains("pointable")) return choose(null);
    // A screen reader's click comes from no place.
    toggleHold(mark, event.detail || !mark.spots ? cellAt(mark, event) : cursorOf(mark).cell);
    if (mark.spots) focus(mark);
    else document.activeElement.blur();
  });

  picture.parentNode.addEventListener("focusin", event => {
    const mark = markAt(event);
    if (mark && !state.isHeld) choose({ entry: mark.entry, cell: cursorOf(mark).cell });
  });

  picture.addEventListener("keydown", event => {
    const from = markAt(event);
    const direction = DIRECTIONS[event.key];
    if (!from || event.altKey || event.ctrlKey || event.metaKey) return;
    if (direction) {
      const others = event.shiftKey ? pointable.filter(mark => mark.entry !== from.entry) : pointable;
      const [mark, spot] = neighbour(cursorOf(from), direction, others) ?? [from, cursorOf(from)];
      mark.cursor = spot;
      choose({ entry: mark.entry, cell: spot.cell }, state.isHeld);
      focus(mark);
    } else if (event.key === "Enter" || event.key === " ") toggleHold(from, cursorOf(from).cell);
    else return;
    event.preventDefault();
  });

  document.addEventListener("keydown", event => event.key === "Escape" && choose(null));
}

/** The nearest spot in a direction, with its mark. A step aside counts for more than one ahead. */
function neighbour(from, [right, down], marks) {
  const [x, y] = middle(from);
  return least(
    marks.flatMap(mark => mark.spots.map(spot => [mark, spot])),
    ([, spot]) => {
      const [u, v] = middle(spot);
      const ahead = (u - x) * right + (v - y) * down;
      const aside = Math.abs((u - x) * down + (v - y) * right);
      return ahead > 0.5 && (right || aside < ahead) ? ahead + 2 * aside : Infinity;
    },
  );
}
