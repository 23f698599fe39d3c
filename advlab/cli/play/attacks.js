// What each attack does, and which controls apply to it.

const EPS = {
  linf: { name: "Budget ε", min: 0.005, max: 0.3, step: 0.005, value: 0.08 },
  l2: { name: "Budget ε", min: 0.05, max: 3, step: 0.05, value: 0.8 },
};
const EPS_IN_WORDS = {
  linf: "No pixel may change by more than ε, where black is 0 and white is 1.",
  l2: "The changes of all pixels together may have the length ε.",
};

// `norm` is there if the attack works under only one. Without a `slider`, the attack takes ε.
export const ATTACKS = {
  noise: { name: "Random noise", about: "Each pixel moves up or down at random (§1.1)." },
  fgsm: {
    name: "FGSM",
    takesTarget: true,
    about: "FGSM takes one step in the direction that harms the model most, its gradient (§4.1).",
  },
  pgd: {
    name: "PGD",
    takesTarget: true,
    about: "PGD takes 20 small steps in the direction that harms the model most (§5.1).",
  },
  cw: {
    name: "Carlini-Wagner",
    takesTarget: true,
    slider: { name: "Lead κ", min: 0, max: 30, step: 1, value: 0 },
    about:
      "Carlini and Wagner's attack looks for the smallest change that gives a wrong digit " +
      "a lead of κ in the model's raw scores (§6).",
  },
  deepfool: {
    name: "DeepFool",
    norm: "l2",
    slider: null,
    about: "DeepFool walks to the nearest image with another answer, so it has no budget (§7.2).",
  },
  l0: {
    name: "Greedy L0",
    norm: "l0",
    takesTarget: true,
    slider: { name: "Pixels", min: 1, max: 40, step: 1, value: 20 },
    about: "This attack turns one pixel at a time black or white, until it wins (§7.1).",
  },
  sticker: {
    name: "Sticker",
    norm: "l0",
    takesTarget: true,
    slider: { name: "Side", min: 1, max: 8, step: 1, value: 4 },
    about:
      "The attack may paint anything on one square, which is meant to work through a camera. " +
      "Move it with the sliders, or click on a large image (§10.5).",
  },
};

export const STEPS = {
  takesTarget: true,
  about:
    "PGD takes 20 small steps in the direction that harms the model most. Each point of this map " +
    "is an image. The map is a flat cut through all images, so a step that lies off it can have " +
    "another colour than its region.",
};

export function addOwnAttack(name) {
  ATTACKS.own = { name, norm: "linf", about: `${name} is your own attack.` };
}

export function sliderOf(attack, norm) {
  return attack.slider === undefined ? EPS[norm] : attack.slider;
}

export function describe(attack, norm) {
  if (attack === STEPS || attack.slider !== undefined) return attack.about;
  return `${attack.about} ${EPS_IN_WORDS[norm]}`;
}
