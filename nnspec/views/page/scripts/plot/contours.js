// The outline of a part of a square grid, by marching squares.

const CORNERS = [
  [0, 0],
  [1, 0],
  [1, 1],
  [0, 1],
];

/**
 * A closed path round the nodes that are inside, to be filled by the even-odd rule. The grid fills a unit square.
 * The path parts two neighbours in proportion to each one's distance from it, and runs along the grid's edge.
 */
export function contour(side, isInside, distanceOf) {
  const width = side + 2;
  const inside = new Uint8Array(width * width);
  for (let node = 0; node < side * side; node++) {
    inside[(Math.floor(node / side) + 1) * width + (node % side) + 1] = isInside(node);
  }

  // From a side of a square that the path crosses, known by its inner and its outer node, to the next.
  const following = new Map();
  const sideOf = (inner, outer) => inner * inside.length + outer;
  for (let corner = 0; corner < inside.length - width - 1; corner++) {
    if ((inside[corner] + inside[corner + 1] + inside[corner + width] + inside[corner + width + 1]) % 4 === 0) continue;
    const nodes = CORNERS.map(([right, up]) => corner + right + up * width);
    const at = turn => nodes[(turn + 8) % 4];
    for (let turn = 0; turn < 4; turn++) {
      if (!inside[at(turn)] || inside[at(turn + 1)]) continue;
      let back = turn;
      while (inside[at(back - 1)]) back--;
      following.set(sideOf(at(turn), at(turn + 1)), sideOf(at(back), at(back - 1)));
    }
  }

  function crossing(key) {
    const [inner, outer] = [Math.floor(key / inside.length), key % inside.length].map(node =>
      [node % width, Math.floor(node / width)].map(at => Math.min(Math.max(at - 1, 0), side - 1)),
    );
    const [near, far] = [inner, outer].map(([column, row]) => distanceOf(row * side + column));
    const share = Number.isFinite(near / (near + far)) ? near / (near + far) : 0.5;
    return inner.map((at, axis) => ((at + share * (outer[axis] - at)) / (side - 1)).toFixed(4)).join(" ");
  }

  let path = "";
  for (const start of following.keys()) {
    const points = [];
    for (let key = start, next; (next = following.get(key)) !== undefined; key = next) {
      following.delete(key);
      points.push(crossing(key));
    }
    path += `M${points.join(" ")}z`;
  }
  return path;
}
