"""A version 1 homework in another style: loops, numpy, .backward(), random starts, early stops."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn


@dataclass
class Settings:
    pairs: int = 10
    sigma: float = 0.01


def project_linf(a, centre, radius):
    return torch.max(torch.min(a, centre + radius), centre - radius).clip(0, 1)


def project_l2(a, centre, radius):
    return torch.clip(centre + torch.renorm(a - centre, 2, 0, radius), 0, 1)


def project_l1(a, centre, radius):
    rows = []
    for v in (a - centre).flatten(1).double().numpy():
        if np.abs(v).sum() > radius:
            ordered = np.sort(np.abs(v))[::-1]
            levels = (ordered.cumsum() - radius) / np.arange(1, len(v) + 1)
            v = np.sign(v) * np.maximum(np.abs(v) - levels[ordered > levels][-1], 0)
        rows.append(v)
    return torch.clip(centre + torch.tensor(np.array(rows)).view_as(a), 0, 1)


def fgsm(net, images, labels, epsilon):
    net.eval()
    net.zero_grad()
    images.requires_grad, images.grad = True, None
    nn.CrossEntropyLoss()(net(images), labels).backward()
    return torch.clamp(images + epsilon * images.grad.data.sign(), 0, 1)


def climb(loss, images, epsilon, iterations, alpha):
    delta = torch.empty_like(images).uniform_(-epsilon, epsilon).requires_grad_()
    for _ in range(iterations):
        loss(images + delta).backward()
        delta.data = project_linf(images + delta + alpha * delta.grad.sign(), images, epsilon)
        delta.data -= images
        delta.grad.zero_()
    return images + delta


def pgd(net, images, labels, epsilon, iterations, alpha):
    return climb(lambda a: -margin(net(a), labels).sum(), images, epsilon, iterations, alpha)


def margin(z, labels):
    top, own = z.topk(2), z[range(len(z)), labels]
    return own - torch.where(top.indices[:, 0] == labels, top.values[:, 1], top.values[:, 0])


def closest(net, image, label, iterations, searches):
    found, bounds, c = [], [None, None], 0.001
    for _ in range(searches):
        w = nn.Parameter(torch.atanh((2 * image - 1) * 0.999999))
        adam, before = torch.optim.Adam([w], lr=0.01), len(found)
        for _ in range(iterations):
            a = torch.tanh(w) / 2 + 0.5
            z = net(a)
            if z.argmax() != label:
                found.append(a.detach())
            adam.zero_grad()
            (((a - image) ** 2).sum() + c * torch.relu(margin(z, label))).backward()
            adam.step()
        bounds[len(found) > before] = c
        c = c * 10 if bounds[1] is None else ((bounds[0] or c / 100) * bounds[1]) ** 0.5
    return min(found, key=image.dist, default=image)


def cw_l2(net, images, labels, iterations, searches):
    cases = zip(images.split(1), labels.split(1), strict=True)
    return torch.cat([closest(net, *case, iterations, searches) for case in cases])


def score(target, source, images, labels, epsilon):
    crafted = pgd(source, images, labels, epsilon, 20, epsilon / 4)
    return [crafted, 1 - target(crafted).argmax(-1).eq(labels).double().mean()]


def transfer_data(fit, data, answers, *attacked):
    halves = torch.randperm(len(data)).chunk(2)
    return score(*[fit("cnn", data[rows], answers[rows]) for rows in halves], *attacked)


def transfer_architecture(fit, data, answers, *attacked):
    return score(*[fit(kind, data, answers) for kind in ("cnn", "mlp")], *attacked)


def nes(query, images, labels, epsilon, budget):
    settings, results = Settings(), []
    for image, label in zip(images, labels, strict=True):
        a = image
        for _ in range(budget // (2 * settings.pairs + 1)):
            if query(a[None]).argmax() != label:
                break
            u = torch.randn(settings.pairs, *image.shape)
            u = torch.cat([u, -u])
            values = query(a + settings.sigma * u)[:, label]
            a = project_linf(a - epsilon / 4 * torch.tensordot(values, u, 1).sign(), image, epsilon)
        results.append(a)
    return torch.stack(results)


def label_only(query, images, labels, starts, budget):
    results = []
    for good, label, bad in zip(images, labels, starts, strict=True):
        assert query(bad[None]) != label
        for _ in range(budget - 1):
            middle = (good + bad) / 2
            good, bad = (middle, bad) if query(middle[None]) == label else (good, middle)
        results.append(bad)
    return torch.stack(results)


def eot(net, images, labels, epsilon, iterations, alpha, camera, n):
    def loss(a):
        logits = net(camera(a.repeat_interleave(n, 0)))
        return nn.functional.cross_entropy(logits, labels.repeat_interleave(n))

    return climb(loss, images, epsilon, iterations, alpha)
