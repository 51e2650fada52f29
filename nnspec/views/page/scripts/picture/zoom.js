// The picture has a size in pixels, so that the browser's own zoom enlarges it too.

import { byId, setAttributes } from "../dom.js";

const LEGIBLE = 0.6;
const LARGEST_FIT = 1.5;
const STEP = 1.4;

export function startZoom() {
  const frame = byId("picture");
  const picture = frame.firstElementChild;
  const { width, height } = picture.viewBox.baseVal;
  const isNarrow = () => matchMedia("(max-width: 760px)").matches;
  // On a phone the frame grows with the picture, up to its greatest height.
  const room = () => (isNarrow() ? parseFloat(getComputedStyle(frame).maxHeight) : frame.offsetHeight);
  const fitting = () => 0.995 * Math.min(frame.offsetWidth / width, room() / height, LARGEST_FIT);
  const main = frame.closest("main");
  const density = devicePixelRatio;
  let scale;
  let isAutomatic = true;

  /** About the middle of what is in sight. */
  function zoom(wanted) {
    const x = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
    const y = (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight;
    scale = Math.min(Math.max(wanted, fitting() / 2), 8);
    Object.assign(picture.style, { width: `${scale * width}px`, height: `${scale * height}px` });
    frame.scrollTo(x * frame.scrollWidth - frame.clientWidth / 2, y * frame.scrollHeight - frame.clientHeight / 2);
  }

  function settle() {
    isAutomatic &&= density === devicePixelRatio;
    if (!isAutomatic) return;
    // The sum stands beside a tall picture, if that leaves the picture clearly larger.
    const [below, beside] = [false, true].map(isBeside => {
      main.classList.toggle("beside", isBeside);
      return fitting();
    });
    main.classList.toggle("beside", below < 1 && beside > 1.1 * below);
    zoom(isNarrow() ? fitting() : Math.max(fitting(), LEGIBLE));
    frame.scrollTo(0, 0);
  }

  for (const [id, wanted] of [
    ["smaller", () => scale / STEP],
    ["larger", () => scale * STEP],
    ["fit", fitting],
  ]) {
    byId(id).addEventListener("click", () => {
      isAutomatic = false;
      zoom(wanted());
    });
  }
  addEventListener("resize", settle);
  settle();
}

/** The legend was laid out as wide as the picture. Its first part is the rule above it. */
export function trimLegend() {
  const legend = byId("legend").firstElementChild;
  const parts = [...legend.lastElementChild.children].slice(1);
  const right = Math.max(...parts.map(part => part.getBBox()).map(box => box.x + box.width));
  setAttributes(legend, { width: right, viewBox: `0 0 ${right} ${legend.viewBox.baseVal.height}` });
}
