// The drawing pad, which turns strokes into an image like those that the models were trained on.

import { $, element } from "./elements.js";

export const SIDE = 16;
const KEY_STEP = 30; // pixels of the pad that an arrow key moves the pen
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const pad = $("pad");
let strokes = [];
const keyboardPen = { x: pad.width / 2, y: pad.height / 2, down: false };

export function onDrawn(use) {
  pad.onpointerdown = (event) => {
    pad.setPointerCapture(event.pointerId);
    keyboardPen.down = false;
    strokes.push([]);
    followPointer(event);
  };
  pad.onpointermove = (event) => {
    if (pad.hasPointerCapture(event.pointerId)) followPointer(event);
  };
  pad.onpointerup = () => {
    if (strokes.length) use(drawnImage());
  };
  pad.onkeydown = (event) => {
    if (event.key !== " " && !ARROWS[event.key]) return;
    event.preventDefault();
    followKey(event.key);
    if (keyboardPen.down) use(drawnImage());
  };
  pad.onfocus = redraw;
  pad.onblur = redraw;
}

export function clearPad() {
  strokes = [];
  keyboardPen.down = false;
  redraw();
}

function followPointer(event) {
  const scale = pad.width / pad.clientWidth;
  strokes.at(-1).push([scale * event.offsetX, scale * event.offsetY]);
  redraw();
}

function followKey(key) {
  if (key === " ") {
    keyboardPen.down = !keyboardPen.down;
    if (keyboardPen.down) strokes.push([]);
  } else {
    const [right, down] = ARROWS[key];
    const onPad = (at) => Math.max(KEY_STEP, Math.min(at, pad.width - KEY_STEP));
    keyboardPen.x = onPad(keyboardPen.x + KEY_STEP * right);
    keyboardPen.y = onPad(keyboardPen.y + KEY_STEP * down);
  }
  if (keyboardPen.down) strokes.at(-1).push([keyboardPen.x, keyboardPen.y]);
  redraw();
}

function redraw() {
  const pen = drawStrokes(pad, strokes, 24);
  if (pad.matches(":focus-visible")) {
    pen.fillStyle = "#e69f00";
    pen.fillRect(keyboardPen.x - 8, keyboardPen.y - 8, 16, 16);
  }
}

function drawStrokes(canvas, strokes, width) {
  const pen = canvas.getContext("2d");
  pen.lineWidth = width;
  pen.strokeStyle = "#fff";
  pen.lineCap = "round";
  pen.lineJoin = "round";
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.beginPath();
  for (const stroke of strokes) {
    const [x, y] = stroke[0];
    pen.moveTo(x + 0.01, y); // so that a single click leaves a dot
    for (const point of stroke) pen.lineTo(...point);
  }
  pen.stroke();
  return pen;
}

function extent(values) {
  const least = Math.min(...values);
  const most = Math.max(...values);
  return { length: most - least, middle: (least + most) / 2 };
}

// The models know only digits of about 5 by 9 pixels, so a drawing is brought to that size.
function drawnImage() {
  const points = strokes.flat();
  const width = extent(points.map(([x]) => x));
  const height = extent(points.map(([, y]) => y));
  const down = 9 / Math.max(height.length, 40);
  const across = Math.min(down, 5.5 / width.length);
  const fit = ([x, y]) => [
    SIDE / 2 + across * (x - width.middle),
    SIDE / 2 + down * (y - height.middle),
  ];
  const fitted = strokes.map((stroke) => stroke.map(fit));
  const pen = drawStrokes(element("canvas", { width: SIDE, height: SIDE }), fitted, 1.6);
  const alphas = pen.getImageData(0, 0, SIDE, SIDE).data.filter((_, i) => i % 4 === 3);
  return Array.from(alphas, (alpha) => (0.85 * alpha) / 255);
}
