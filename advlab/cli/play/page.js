// The controls: each change becomes a question to the server.

import { ATTACKS, STEPS, addOwnAttack, describe, sliderOf } from "./attacks.js";
import { $, COLOURS, element, grey, say } from "./elements.js";
import { SIDE, clearPad, onDrawn } from "./pad.js";
import { forgetSteps, showAttack, showReview, showStep, showSteps } from "./screens.js";

const SHOW = { attack: showAttack, steps: showSteps, review: showReview };
const PICKS = 10; // digits on offer at a time

async function post(path, question) {
  const headers = { "Content-Type": "application/json" };
  let response;
  try {
    response = await fetch(path, { method: "POST", headers, body: JSON.stringify(question) });
  } catch {
    throw new Error("The playground has stopped. Run advlab play again.");
  }
  if (response.status === 413) throw new Error("That is too long to send.");
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.message);
  return answer;
}

const examples = await post("examples", {});

// A control that does not apply shows the value in use. The user's choice waits here.
const state = {
  screen: "attack",
  image: [],
  drawn: false,
  norm: "linf",
  target: "",
  slider: null,
  firstPick: 0,
  nextReview: 0,
};

function adjustControls() {
  for (const part of document.querySelectorAll("[data-on]")) {
    part.hidden = !part.dataset.on.includes(state.screen);
  }
  for (const tab of document.querySelectorAll("nav button")) {
    tab.setAttribute("aria-pressed", tab.value === state.screen);
  }
  $("label").disabled = !state.drawn;
  $("label-name").textContent = state.drawn ? "I drew a" : "True digit";

  const attack = state.screen === "steps" ? STEPS : ATTACKS[$("attack").value];
  const norm = attack.norm ?? state.norm;
  $("norm").disabled = Boolean(attack.norm);
  $("norm").value = norm;
  $("target").disabled = !attack.takesTarget;
  $("target").value = attack.takesTarget ? state.target : "";

  state.slider = sliderOf(attack, norm);
  $("amount-control").hidden = !state.slider;
  if (state.slider) {
    const { name, min, max, step, value } = state.slider;
    Object.assign($("amount"), { min, max, step, value });
    $("amount-name").textContent = `${name} = ${value}`;
  }
  $("place").hidden = attack !== ATTACKS.sticker;
  $("row").max = SIDE - ATTACKS.sticker.slider.value;
  $("column").max = SIDE - ATTACKS.sticker.slider.value;
  $("stride-name").textContent = `Step = ${$("stride").value} ε`;

  $("about").textContent = describe(attack, norm);
  if (state.screen === "review") {
    $("about").textContent =
      "The model adds up one weight for each word. It has read only generated film reviews, so " +
      "a word that it never saw counts for nothing. The attack swaps words for synonyms (§12.4).";
  }
}

function chosenDigit(id) {
  return $(id).value === "" ? null : Number($(id).value);
}

function question() {
  if (state.screen === "review") return { review: $("review").value };
  const problem = {
    image: state.image,
    label: chosenDigit("label"),
    target: chosenDigit("target"),
    model: $("model").value,
  };
  const norm = $("norm").value;
  const amount = state.slider?.value ?? null;
  if (state.screen === "attack") {
    const place = [$("row").valueAsNumber, $("column").valueAsNumber];
    return { problem, norm, attack: $("attack").value, amount, place };
  }
  const stride = $("stride").valueAsNumber;
  return { problem, norm, eps: amount, stride, at_random: $("random-start").checked };
}

// One question is asked at a time. If the controls change meanwhile, its answer is never shown.
let outdated = false;
async function update() {
  adjustControls();
  forgetSteps();
  say("Working…");
  outdated = true;
  const flags = document.body.classList;
  if (flags.contains("waiting")) return;
  flags.add("waiting");
  while (outdated) {
    outdated = false;
    const asked = question();
    try {
      const answer = await post(state.screen, asked);
      if (outdated) continue;
      SHOW[state.screen](answer, asked);
      flags.remove("unanswered");
    } catch (error) {
      if (outdated) continue;
      say(error.message);
      flags.add("unanswered");
    }
  }
  flags.remove("waiting");
}

function pick(index) {
  clearPad();
  state.image = examples.digits[index];
  state.drawn = false;
  $("label").value = examples.labels[index];
  update();
}

// What the user has said of a drawing holds while they add strokes to it.
function useDrawing(image) {
  if (!state.drawn) $("label").value = "";
  state.image = image;
  state.drawn = true;
  update();
}

function offerDigits() {
  const buttons = [];
  for (let index = state.firstPick; index < state.firstPick + PICKS; index++) {
    const properties = { title: `Pick this ${examples.labels[index]}`, onclick: () => pick(index) };
    buttons.push(element("button", properties, grey(examples.digits[index])));
  }
  $("picks").replaceChildren(...buttons);
}

function moveSticker({ target, offsetX, offsetY }) {
  if (target.tagName !== "CANVAS" || $("place").hidden) return;
  const corner = (offset) => (SIDE * offset) / target.clientWidth - state.slider.value / 2;
  $("row").value = Math.round(corner(offsetY));
  $("column").value = Math.round(corner(offsetX));
  update();
}

onDrawn(useDrawing);
$("clear").onclick = () => {
  clearPad();
  $("label").value = "";
  useDrawing(Array(SIDE * SIDE).fill(0));
};
$("more").onclick = () => {
  state.firstPick = (state.firstPick + PICKS) % examples.digits.length;
  offerDigits();
};
$("triptych").onclick = moveSticker;
$("example").onclick = () => {
  $("review").value = examples.reviews[state.nextReview];
  state.nextReview = (state.nextReview + 1) % examples.reviews.length;
  update();
};
$("step").oninput = showStep;
$("back").onclick = () => {
  $("step").stepDown();
  showStep();
};
$("next").onclick = () => {
  if ($("step").value === $("step").max) $("step").value = 0;
  else $("step").stepUp();
  showStep();
};

// These three run first. The event then reaches the control's panel, which asks the server.
$("norm").oninput = () => (state.norm = $("norm").value);
$("target").oninput = () => (state.target = $("target").value);
$("amount").oninput = () => (state.slider.value = $("amount").valueAsNumber);
for (const panel of document.querySelectorAll("aside")) panel.oninput = update;
for (const tab of document.querySelectorAll("nav button")) {
  tab.onclick = () => {
    state.screen = tab.value;
    document.body.classList.add("unanswered"); // the screen still holds its last answer
    update();
  };
}

if (examples.own_attack) addOwnAttack(examples.own_attack);
for (const [key, { name }] of Object.entries(ATTACKS)) $("attack").append(new Option(name, key));
$("attack").value = examples.own_attack ? "own" : "pgd";
for (const name of examples.models) $("model").append(new Option(name));
for (const digit of COLOURS.keys()) {
  $("label").append(new Option(digit));
  $("target").append(new Option(digit));
}
$("synonyms").textContent = Object.entries(examples.synonyms)
  .map(([word, others]) => `${word} → ${others.join(", ")}`)
  .join("\n");
offerDigits();
pick(0);
