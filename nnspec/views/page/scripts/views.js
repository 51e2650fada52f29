// Cells of flat arrays. A view is [array, shape, strides, offset], as in nnspec's steps.

export const range = count => Array.from({ length: count }, (_, at) => at);
export const sizeOf = shape => shape.reduce((size, length) => size * length, 1);

export function unravel(flat, shape) {
  const index = new Array(shape.length);
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    index[axis] = flat % shape[axis];
    flat = Math.floor(flat / shape[axis]);
  }
  return index;
}

export const ravel = (index, shape) => index.reduce((flat, at, axis) => flat * shape[axis] + at, 0);

export const place = ([, , strides, offset], index) =>
  strides.reduce((cell, stride, axis) => cell + stride * index[axis], offset);

export const indexText = (cell, shape) =>
  unravel(cell, shape)
    .map(at => `[${at}]`)
    .join("");

/** What to call a cell of an entry. */
export const labelOf = (entry, cell) => entry.labels?.[cell] ?? entry.name + indexText(cell, entry.shape);

/** The same, but a lone value needs no index. */
export const shortLabelOf = (entry, cell) =>
  sizeOf(entry.shape) > 1 || entry.labels ? labelOf(entry, cell) : entry.name;
