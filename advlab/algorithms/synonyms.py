"""The greedy synonym attack (§12.4).

Text is discrete, so there is no small step along a gradient (§12.1). What the attacker may do is
swap a word for a synonym, which should keep the meaning. The attack tries every such swap, keeps
the one that lowers P(true label) most, and repeats until the prediction flips or no swap helps.
It needs only the model's scores.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass
class Attempt:
    """One version of the text, and what the model makes of it."""

    words: list[str]
    score: float  # P(true label), which the attacker wants to lower
    fooled: bool


def greedy(attempt: Any, one_swap_away: Callable[[Any], Sequence], least_gain: float = 0.0) -> Any:
    """From an attempt, move to the best attempt that is one swap away, for as long as it helps.

    `one_swap_away(attempt)` lists the Attempts to choose from. A swap helps if it lowers the score
    by more than `least_gain`.
    """
    while not attempt.fooled:
        candidates = one_swap_away(attempt)
        if not candidates:
            break
        best = min(candidates, key=lambda candidate: candidate.score)
        if best.score >= attempt.score - least_gain:
            break  # no swap helps, so the attack has failed
        attempt = best
    return attempt


def synonym_attack(
    model: Callable[[list[str]], Tensor],  # gives a row of logits for each text
    text: str,
    label: int,
    synonyms: Mapping[str, Sequence[str]],  # such as {"good": ["decent", "fine"]}
) -> str:
    """Return the text with its swaps, whether or not it fools the model."""
    original = text.split()

    def ask(words: list[str]) -> Attempt:
        p = model([" ".join(words)])[0].detach().softmax(0)
        return Attempt(words, score=p[label].item(), fooled=p.argmax().item() != label)

    def one_swap_away(attempt: Attempt) -> list[Attempt]:
        candidates = []
        # Take synonyms of the original words. Those of a synonym would drift from the meaning.
        for place, word in enumerate(original):
            for synonym in synonyms.get(word, []):
                words = attempt.words.copy()
                words[place] = synonym
                candidates.append(ask(words))
        return candidates

    result = greedy(ask(original), one_swap_away)
    return " ".join(result.words)
