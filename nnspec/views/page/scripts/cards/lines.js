// A whole input as one line of text: tokens to type, or numbers to paste.

import { html } from "../dom.js";
import { counted, exact } from "../figures.js";
import { arrays } from "../machine.js";
import { setCell } from "../network.js";
import { range } from "../views.js";
import { complain, objection, problemLine } from "./fields.js";

const MOST_LISTED = 40;

/** `read` gives the values that the text stands for, and a complaint or "". */
function line(entry, { read, write, note }) {
  const box = html("input", {
    type: "text",
    "aria-label": entry.name,
    spellcheck: "false",
    autocapitalize: "off",
    autocomplete: "off",
    oninput: take,
    onblur: show,
  });
  const message = problemLine();
  let known;

  function take() {
    const [values, problem] = read(box.value.normalize("NFC"));
    values.forEach((value, cell) => setCell(entry, cell, value));
    complain(box, message, problem);
    known = write();
  }

  function show() {
    const text = write();
    if (document.activeElement === box && text === known) return; // Leave the reader's typing alone.
    box.value = known = text;
    complain(box, message, "");
  }

  return { element: html("div", { class: "line" }, box, message, html("small", {}, note)), show };
}

export function numberLine(entry) {
  const size = arrays[entry.array].length;
  return line(entry, {
    note: `${counted(size, "number")}, to type or paste`,
    write: () =>
      range(size)
        .map(cell => exact(entry.array, cell))
        .join(", "),
    read(text) {
      const values = (text.replaceAll("−", "-").match(/[^\s,;[\]]+/g) ?? []).map(Number);
      const problem =
        values.length === size
          ? values.map(value => objection(entry, value)).find(Boolean)
          : `It takes ${counted(size, "number")}, and this has ${values.length}.`;
      return problem ? [[], problem] : [values, ""];
    },
  });
}

/** Letters stand side by side, and words have spaces between them. Of too many, the last are taken. */
export function tokenLine(entry) {
  const { tokens, words } = entry;
  const size = arrays[entry.array].length;
  const numbers = new Map(
    tokens.flatMap((token, at) => [
      [words[at], at],
      [token, at],
    ]),
  );
  const areLetters = tokens.every(token => [...token].length === 1);
  const more = words.length > MOST_LISTED ? ` and ${(words.length - MOST_LISTED).toLocaleString("en")} more` : "";
  return line(entry, {
    note: `${counted(size, "token")} of: ${words.slice(0, MOST_LISTED).join(" ")}${more}`,
    write: () => Array.from(arrays[entry.array], token => words[token]).join(areLetters ? "" : " "),
    read(text) {
      const typed = areLetters
        ? [...text].filter(letter => numbers.has(letter) || !/[\s,]/.test(letter))
        : (text.match(numbers.has(",") ? /\S+/g : /[^\s,]+/g) ?? []);
      const unknown = typed.find(word => !numbers.has(word));
      if (unknown) return [[], `There is no token “${unknown}”.`];
      const problem =
        typed.length < size
          ? `The last ${size - typed.length} of the ${size} stay as they were.`
          : typed.length > size
            ? `It reads the last ${size}.`
            : "";
      return [typed.slice(-size).map(word => numbers.get(word)), problem];
    },
  });
}
