"""The four mutation operators (Ma et al. 2018, as used by Wang et al. 2019).

A neuron is a row of a linear layer or a whole filter of a convolution. Each operator changes a
list of `Neurons` in place, and always picks at least one weight, neuron or pair.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch import Tensor

from advlab.core.seeds import Random


@dataclass(frozen=True)
class Neurons:
    """One layer."""

    weight: Tensor  # (neurons, inputs)
    bias: Tensor | None  # (neurons,)

    @property
    def tensors(self) -> list[Tensor]:
        return [self.weight] if self.bias is None else [self.weight, self.bias]


def gaussian_fuzzing(layers: list[Neurons], rate: float, random: Random) -> None:
    """Redraw single weights and biases from a Gaussian with their tensor's mean and deviation."""
    tensors = [tensor.view(-1) for layer in layers for tensor in layer.tensors]
    sizes = [len(tensor) for tensor in tensors]
    for tensor, chosen in zip(tensors, _choose(sizes, rate, random), strict=True):
        noise = random.normal(len(chosen)).to(tensor)
        tensor[chosen] = tensor.mean() + tensor.std(correction=0) * noise


def weight_shuffling(layers: list[Neurons], rate: float, random: Random) -> None:
    """Shuffle the incoming weights of each chosen neuron."""
    for layer, chosen in _choose_neurons(layers, rate, random):
        weights = layer.weight[chosen]
        layer.weight[chosen] = weights.gather(1, random.uniform(*weights.shape).argsort(1))


def neuron_switch(layers: list[Neurons], rate: float, random: Random) -> None:
    """Swap the incoming weights of two neurons of one layer.

    Biases and outgoing weights stay: swapping those too would leave the function as it was.
    """
    for layer, chosen in _choose_neurons(layers, rate / 2, random):
        order = random.permutation(len(layer.weight))
        pairs = min(len(chosen), len(order) // 2)
        one = order[:pairs]
        other = order[pairs : 2 * pairs]
        layer.weight[one], layer.weight[other] = layer.weight[other], layer.weight[one]


def neuron_activation_inverse(layers: list[Neurons], rate: float, random: Random) -> None:
    """Negate each chosen neuron's incoming weights and bias, so it fires when it did not."""
    for layer, chosen in _choose_neurons(layers, rate, random):
        for tensor in layer.tensors:
            tensor[chosen] *= -1


OPERATORS: dict[str, Callable[[list[Neurons], float, Random], None]] = {
    "nai": neuron_activation_inverse,
    "gf": gaussian_fuzzing,
    "ws": weight_shuffling,
    "ns": neuron_switch,
}


def _choose(sizes: list[int], rate: float, random: Random) -> Iterator[Tensor]:
    """Draw a share `rate` of all the items in several groups; give each group's indices."""
    count = max(1, int(rate * sum(sizes) + 1e-9))
    chosen = random.permutation(sum(sizes))[:count]
    for size in sizes:
        yield chosen[(chosen >= 0) & (chosen < size)]
        chosen = chosen - size


def _choose_neurons(
    layers: list[Neurons], rate: float, random: Random
) -> Iterator[tuple[Neurons, Tensor]]:
    sizes = [len(layer.weight) for layer in layers]
    return zip(layers, _choose(sizes, rate, random), strict=True)
