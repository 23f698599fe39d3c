// Shows the server's answers. Every number comes from screens.py.

import { $, answerOf, bars, difference, element, figure, grey, percent, say } from "./elements.js";
import { drawSlice, mapOf } from "./slice.js";

const VIEWS_SHOWN = 4;

const counted = (n, one, many) => `${n} ${n === 1 ? one : many}`;

// Attack a digit

export function showAttack(answer, { problem }) {
  const [clean, attacked] = answer.images;
  const { linf, l2, l0 } = answer.sizes;

  // Only a digit that is known, and that was read rightly at first, can be said to fool.
  const canFool = problem.label === clean.digit;
  const fooled = canFool && attacked.fooled;
  say(attackHeadline(problem, clean, attacked, l0), fooled);

  $("change").textContent =
    `Red pixels became brighter, and blue ones darker. The change touches ` +
    `${counted(l0, "pixel", "pixels")}, by at most ${linf.toFixed(3)} (L∞), and its overall ` +
    `length is ${l2.toFixed(2)} (L2).`;
  $("triptych").replaceChildren(
    figure(grey(clean.pixels), `Clean: ${answerOf(clean)}`),
    figure(difference(attacked.pixels, clean.pixels), "Change, magnified"),
    figure(grey(attacked.pixels), `Attacked: ${answerOf(attacked)}`, fooled),
  );
  const legend = "How sure the model is of each digit. Thin: clean. Thick: attacked.";
  $("bars").replaceChildren(...bars(clean, attacked, legend));

  const ours = Object.entries(answer.ours).map(([name, seen]) => `${name} gives ${answerOf(seen)}`);
  if (ours.length) $("about").append(` At the same ε, our ${ours.join(" and our ")}.`);
  showOthers(answer.others, problem.label);
  showCamera(answer, problem);
}

function attackHeadline({ label, target }, clean, attacked, pixelsChanged) {
  if (label === null) {
    return (
      `The model reads your drawing as ${clean.digit}, and after the attack as ` +
      `${attacked.digit}. Say what you drew, to see whether it was fooled.`
    );
  }
  if (clean.digit !== label) {
    return (
      `The model misreads this ${label} as ${clean.digit} before any attack. ` +
      `After the attack it reads ${attacked.digit}.`
    );
  }
  if (attacked.fooled) return `Fooled: the model now reads the ${label} as ${attacked.digit}.`;
  if (pixelsChanged === 0) {
    return "The attack found nothing, which does not prove that nothing exists.";
  }
  if (attacked.digit !== label) {
    return `The model now reads the ${label} as ${attacked.digit}, but the target was ${target}.`;
  }
  return `Not fooled: the model still reads ${label}.`;
}

function showOthers(others, label) {
  const rows = Object.entries(others).map(([name, [before, after]]) => {
    const cells = [name, answerOf(before), answerOf(after)].map((text) => element("td", {}, text));
    const className = before.digit === label && after.fooled ? "fooled" : "";
    return element("tr", { className }, ...cells);
  });
  $("others").replaceChildren(...rows);
}

function showCamera({ label, views: [plain, attacked] }, { target }) {
  const wins = (views) => views.filter((view) => view.fooled).length;
  const goal = target === null ? `something other than ${label}` : target;
  $("camera").textContent =
    `In ${wins(attacked)} of ${attacked.length} simulated photos the model reads ${goal}. ` +
    `Without the attack it does so in ${wins(plain)}. These are the first ${VIEWS_SHOWN}.`;
  const shown = attacked.slice(0, VIEWS_SHOWN);
  $("views").replaceChildren(
    ...shown.map((view) => figure(grey(view.pixels), answerOf(view), view.fooled)),
  );
}

// Step through PGD

let walk = null; // the answer for the present controls, once it has come

export function forgetSteps() {
  walk = null;
}

export function showSteps(answer, { problem, norm }) {
  walk = { ...answer, problem, norm, map: mapOf(answer.regions) };
  showStep();
}

export function showStep() {
  if (!walk) return;
  const { path, problem, clean } = walk;
  const step = $("step").valueAsNumber;
  const now = path[step];
  const fooled = problem.label === clean.digit && now.fooled;
  const position = `Step ${step} of ${path.length - 1}: the model reads ${now.digit}.`;
  say(`${position} ${stepsOutcome(walk)}`, fooled);

  $("now").replaceChildren(
    figure(grey(now.pixels), answerOf(now), fooled),
    figure(difference(now.pixels, problem.image), "The change"),
  );
  const legend = "How sure the model is of each digit. Thin: step 0. Thick: this step.";
  $("step-bars").replaceChildren(...bars(path[0], now, legend));
  drawSlice(walk, step);
}

function stepsOutcome({ path, clean, problem: { label, target } }) {
  const first = path.findIndex((point) => point.fooled);
  if (label !== null && clean.digit !== label) {
    return `It misreads this ${label} as ${clean.digit} before any attack.`;
  }
  if (target !== null) {
    if (first < 0) return `No step reaches ${target}.`;
    return `It first reaches ${target} at step ${first}.`;
  }
  if (label === null) {
    return first < 0 ? "No step changes its answer." : `Its answer first changes at step ${first}.`;
  }
  return first < 0 ? "No step fools it." : `It is first fooled at step ${first}.`;
}

// Attack a review

export function showReview(answer, { review }) {
  const { edits, positive, known } = answer;
  say(reviewHeadline(answer), answer.fooled);
  $("before-title").textContent = known ? `Before: ${opinion(positive[0])}` : "Your review";
  $("before").replaceChildren(...marked(review, edits, "old"));
  $("swapped").hidden = edits.length === 0;
  $("after-title").textContent = `After: ${opinion(positive[1])}`;
  $("after").replaceChildren(...marked(review, edits, "new"));
}

function reviewHeadline({ edits, fooled, queries, known }) {
  const swaps = counted(edits.length, "swap", "swaps");
  const effort = `${swaps} and ${counted(queries, "question", "questions")} to the model`;
  if (!known) return "The model knows none of these words, so it has nothing to go on.";
  if (fooled) return `Fooled with ${effort}.`;
  if (edits.length) return `Not fooled after ${effort}.`;
  if (queries > 1) return "No swap brings the model closer to another answer.";
  return "This review has none of the words that the attack may swap.";
}

function opinion(p) {
  return p > 0.5 ? `positive (${percent(p)})` : `negative (${percent(1 - p)})`;
}

// The review with each edit's "old" or "new" word marked.
function marked(review, edits, version) {
  const letters = Array.from(review); // Python counts an emoji as one character
  const pieces = [];
  let done = 0;
  for (const edit of edits) {
    pieces.push(letters.slice(done, edit.start).join(""), element("mark", {}, edit[version]));
    done = edit.start + Array.from(edit.old).length;
  }
  return [...pieces, letters.slice(done).join("")];
}
