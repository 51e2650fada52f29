// Arithmetic on text, with only the brackets that a reader needs. The bindings are those of explain/terms.py.

import { MINUS } from "./figures.js";

const [SUM, QUOTIENT, PRODUCT, ATOM] = [1, 2, 3, 4];

export const term = (text, binding = ATOM) => ({ text, binding });

/** 1e−5 holds a minus, so it needs brackets. */
export const number = text => term(text, text.includes("e") ? QUOTIENT : ATOM);

export const leading = ({ text, binding }, needed) => (binding >= needed ? text : `(${text})`);
const following = (a, needed) => (a.text.startsWith(MINUS) ? `(${a.text})` : leading(a, needed));

/** Adding a negative term reads as a subtraction. */
export function total([first = term("0"), ...others]) {
  const signed = others
    .map(each => leading(each, QUOTIENT))
    .map(text => (text.startsWith(MINUS) ? ` ${MINUS} ${text.slice(1)}` : ` + ${text}`));
  return others.length ? term(leading(first, SUM) + signed.join(""), SUM) : first;
}

export const operations = {
  add: (a, b) => total([a, b]),
  subtract: (a, b) => term(`${leading(a, SUM)} ${MINUS} ${following(b, QUOTIENT)}`, SUM),
  multiply: (a, b) => term(`${leading(a, PRODUCT)}·${following(b, PRODUCT)}`, PRODUCT),
  divide: (a, b) => term(`${leading(a, PRODUCT)} / ${following(b, ATOM)}`, QUOTIENT),
  negate: a => (a.text === "0" ? a : term(MINUS + following(a, QUOTIENT), a.binding > SUM ? a.binding : PRODUCT)),
  power(a, b) {
    if (!/^−?(\d[\d.]*|[A-Za-z])$/.test(b.text)) return term(`pow(${a.text}, ${b.text})`);
    return term(following(a, ATOM) + ({ 2: "²", 3: "³" }[b.text] ?? `^${b.text}`), PRODUCT);
  },
};
