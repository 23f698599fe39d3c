// The small parts that the screens are made of.

// One for each digit
export const COLOURS = [
  "#999999",
  "#56b4e9",
  "#a6d854",
  "#cc79a7",
  "#009e73",
  "#f0e442",
  "#8c6bb1",
  "#e69f00",
  "#d55e00",
  "#0072b2",
];
const BRIGHTER = [217, 51, 38];
const DARKER = [25, 102, 191];

export const $ = (id) => document.getElementById(id);
export const percent = (p) => `${Math.round(100 * p)}%`;
export const answerOf = (seen) => `${seen.digit} (${percent(seen.p[seen.digit])})`;

export function say(message, fooled = false) {
  $("message").textContent = message;
  $("message").className = fooled ? "fooled" : "";
}

// Strings become text nodes, so a review can never turn into markup.
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A square picture from each pixel's [red, green, blue].
export function canvasOf(colours) {
  const side = Math.sqrt(colours.length);
  const canvas = element("canvas", { width: side, height: side });
  const bytes = new Uint8ClampedArray(colours.flatMap((rgb) => [...rgb, 255]));
  canvas.getContext("2d").putImageData(new ImageData(bytes, side), 0, 0);
  return canvas;
}

export function faded(rgb, strength) {
  return rgb.map((full) => 255 - (255 - full) * strength);
}

export function grey(pixels) {
  return canvasOf(pixels.map((v) => [255 * v, 255 * v, 255 * v]));
}

// The change is magnified, so that the largest has the full colour.
export function difference(after, before) {
  const delta = after.map((v, i) => v - before[i]);
  const largest = Math.max(1e-9, ...delta.map(Math.abs));
  return canvasOf(delta.map((d) => faded(d > 0 ? BRIGHTER : DARKER, Math.abs(d) / largest)));
}

export function figure(canvas, caption, fooled = false) {
  const className = fooled ? "fooled" : "";
  return element("figure", { className }, canvas, element("figcaption", {}, caption));
}

// Each digit's probability: a thin bar for `before`, and a thick one for `after`.
export function bars(before, after, legend) {
  const rows = after.p.flatMap((p, digit) => {
    const thin = element("i");
    thin.style.width = percent(before.p[digit]);
    const thick = element("i");
    thick.style.width = percent(p);
    thick.style.background = COLOURS[digit];
    return [
      element("b", {}, digit),
      element("div", {}, thin, thick),
      element("span", {}, percent(p)),
    ];
  });
  return [...rows, element("small", {}, legend)];
}
