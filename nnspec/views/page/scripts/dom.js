// Making elements. Strings among the children become text nodes, so users' text is never read as markup.

export const byId = id => document.getElementById(id);

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if ((value ?? false) === false) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  return element;
}

const maker =
  namespace =>
  (tag, attributes = {}, ...children) => {
    const element = setAttributes(document.createElementNS(namespace, tag), attributes);
    element.append(...children.flat().filter(Boolean));
    return element;
  };

export const html = maker("http://www.w3.org/1999/xhtml");
export const svg = maker("http://www.w3.org/2000/svg");

/** One line whose middle is at the height `y`. */
export const svgText = (text, x, y, size, attributes = {}) =>
  svg("text", { x, y: y + 0.35 * size, "font-size": size, "text-anchor": "middle", ...attributes }, text);

/** In ems, for the widest of the usual fonts. Measuring would make the browser lay the page out each time. */
export const figureWidth = text =>
  [...text].reduce((width, sign) => width + ({ ".": 0.37, "−": 0.78 }[sign] ?? 0.64), 0);

export const options = labels => labels.map((label, value) => html("option", { value }, label));

/** `move` gets each pointer event from a press on the element to its release, and whether it is the first. */
export function onDrag(element, move) {
  element.addEventListener("pointerdown", event => {
    element.setPointerCapture(event.pointerId);
    move(event, true);
  });
  element.addEventListener("pointermove", event => element.hasPointerCapture(event.pointerId) && move(event, false));
}

/** Where an event lies in an SVG element's own units. */
export const pointIn = (element, event) =>
  new DOMPoint(event.clientX, event.clientY).matrixTransform(element.getScreenCTM().inverse());
