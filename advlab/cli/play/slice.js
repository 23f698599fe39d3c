// The map of the PGD screen: the model's answers on a plane, the budget and the path.

import { $, COLOURS, canvasOf, faded } from "./elements.js";

const INK = [17, 17, 17];
const PALE = COLOURS.map((hex) => {
  const rgb = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  return faded(rgb, 0.45);
});
const FEWEST_CELLS = 150; // a smaller region is a sliver, too thin for a name

// `regions` has the model's answer at each point. The boundary is where a neighbour's differs.
export function mapOf(regions) {
  const colours = regions.flatMap((row, i) =>
    row.map((digit, j) => {
      const right = row[j + 1] ?? digit;
      const below = regions[i + 1]?.[j] ?? digit;
      return right === digit && below === digit ? PALE[digit] : INK;
    }),
  );
  return { picture: canvasOf(colours), names: regionNames(regions) };
}

// A region is named between the budget and the map's edge, near the middle of its points there.
function regionNames(regions) {
  const cells = regions.flatMap((row, i) =>
    row.map((digit, j) => ({ digit, left: j / row.length, top: i / row.length })),
  );
  const free = cells.filter(({ left, top }) => {
    const reach = Math.max(Math.abs(left - 0.5), Math.abs(top - 0.5));
    return reach > 0.37 && reach < 0.44;
  });
  const names = [];
  for (const digit of COLOURS.keys()) {
    const own = free.filter((cell) => cell.digit === digit);
    if (own.length < FEWEST_CELLS) continue;
    const left = own.reduce((sum, cell) => sum + cell.left, 0) / own.length;
    const top = own.reduce((sum, cell) => sum + cell.top, 0) / own.length;
    const distance = (cell) => Math.hypot(cell.left - left, cell.top - top);
    names.push(own.reduce((best, cell) => (distance(cell) < distance(best) ? cell : best)));
  }
  return names;
}

export function drawSlice({ map, places, path, ball, norm }, step) {
  const pen = $("slice").getContext("2d");
  const side = $("slice").width;
  const middle = side / 2;
  const radius = ball * middle;

  pen.drawImage(map.picture, 0, 0, side, side);
  pen.lineJoin = "round";
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  for (const { digit, left, top } of map.names) write(pen, digit, [side * left, side * top], 84);

  pen.beginPath();
  if (norm === "l2") pen.arc(middle, middle, radius, 0, 2 * Math.PI);
  else pen.rect(middle - radius, middle - radius, 2 * radius, 2 * radius);
  pen.setLineDash([22, 12]);
  stroke(pen, "#005a8f", 8);
  pen.setLineDash([]);
  write(pen, "budget ε", [middle, middle + radius + 34], 46);
  write(pen, "clean", [middle - 100, middle - 22], 44);
  write(pen, "image", [middle - 100, middle + 22], 44);
  pen.fillRect(middle - 12, middle - 12, 24, 24);

  const points = places.map(([across, up]) => [middle * (1 + across), middle * (1 - up)]);
  const walked = points.slice(0, step + 1);
  pen.beginPath();
  for (const point of walked) pen.lineTo(...point);
  stroke(pen, "#111", 4);
  walked.forEach((point, i) => {
    pen.beginPath();
    pen.arc(...point, i === step ? 24 : 12, 0, 2 * Math.PI);
    pen.fillStyle = COLOURS[path[i].digit];
    pen.fill();
    stroke(pen, "#111", 3);
  });
}

function stroke(pen, colour, width) {
  pen.strokeStyle = colour;
  pen.lineWidth = width;
  pen.stroke();
}

// A white edge keeps the words readable where they cross a line.
function write(pen, text, place, size) {
  pen.font = `bold ${size}px sans-serif`;
  pen.strokeStyle = "#fff";
  pen.lineWidth = 8;
  pen.strokeText(text, ...place);
  pen.fillStyle = "#111";
  pen.fillText(text, ...place);
}
