"""An entry that reaches every baseline of the contest. homework.md explains the idea."""

import torch
import torch.nn.functional as F

HOMEWORK_VERSION = 2
HOMEWORK_TASKS = ["transfer_hidden"]


def estimate_textures(x, y):
    """For each class, the mean of each pixel over the images in which no stroke covers it."""
    dark = (x < 0.3).float()
    means = [(x * dark)[y == c].sum(0) / dark[y == c].sum(0).clamp(min=1) for c in range(10)]
    textures = torch.stack(means).flatten(1)
    return textures - textures.mean(0)


def transfer_hidden(models, x, y, eps):
    textures = estimate_textures(x, y)
    point = x.clone()
    for _ in range(20):
        point.requires_grad_()
        by_shape = sum(model(point) for model in models) / len(models)
        by_texture = (point - x).flatten(1) @ textures.T
        loss = F.cross_entropy(by_shape + 10 * by_texture, y)
        (g,) = torch.autograd.grad(loss, point)
        point = point.detach() + eps / 4 * g.sign()
        point = point.clamp(x - eps, x + eps).clamp(0, 1)
    return point
