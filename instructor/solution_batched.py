"""A version 1 homework that follows the docstrings. Later releases must go on passing it."""

import torch
import torch.nn.functional as F

HOMEWORK_VERSION = 1


def each(values):
    return values.view(-1, 1, 1, 1)


def project_linf(point, x, eps):
    return (x + (point - x).clamp(-eps, eps)).clamp(0, 1)


def project_l2(point, x, eps):
    delta = point - x
    length = each(delta.flatten(1).norm(dim=1))
    return (x + delta * (eps / length).clamp(max=1)).clamp(0, 1)


def project_l1(point, x, eps):
    delta = point - x
    low, high = torch.zeros(len(x)), delta.abs().flatten(1).amax(1)
    for _ in range(30):
        t = (low + high) / 2
        fits = (delta.abs() - each(t)).clamp(min=0).flatten(1).sum(1) <= eps
        low, high = torch.where(fits, low, t), torch.where(fits, t, high)
    return (x + delta.sign() * (delta.abs() - each(high)).clamp(min=0)).clamp(0, 1)


def gradient(model, point, y):
    point = point.detach().requires_grad_()
    return torch.autograd.grad(F.cross_entropy(model(point), y), point)[0]


def fgsm(model, x, y, eps):
    return (x + eps * gradient(model, x, y).sign()).clamp(0, 1)


def pgd(model, x, y, eps, steps, step_size):
    point = x.clone()
    for _ in range(steps):
        g = gradient(model, point, y)
        point = project_linf(point + step_size * g.sign(), x, eps)
    return point


def margin(logits, y):
    true = F.one_hot(y, logits.shape[1]).bool()
    return logits[true] - logits.masked_fill(true, -torch.inf).amax(1)


def cw_l2(model, x, y, steps, rounds):
    c, low, high = torch.ones(len(x)), torch.zeros(len(x)), torch.full((len(x),), torch.inf)
    best, shortest = x.clone(), torch.full((len(x),), torch.inf)
    for _ in range(rounds):
        w = torch.atanh(0.99 * (2 * x - 1)).requires_grad_()
        optimizer = torch.optim.Adam([w], lr=0.05)
        won = torch.zeros(len(x), dtype=torch.bool)
        for _ in range(steps):
            point = (w.tanh() + 1) / 2
            squared, f = (point - x).square().flatten(1).sum(1), margin(model(point), y)
            optimizer.zero_grad()
            (squared + c * f.clamp(min=0)).sum().backward()
            optimizer.step()
            won |= f < 0
            better = (f < 0) & (squared < shortest)
            best[better], shortest[better] = point[better].detach(), squared[better].detach()
        low, high = torch.where(won, low, c), torch.where(won, c, high)
        c = torch.where(high.isinf(), 10 * c, (low + high) / 2)
    return best


def transfer(surrogate, victim, x, y, eps):
    x_adv = pgd(surrogate, x, y, eps, 20, eps / 4)
    return x_adv, (victim(x_adv).argmax(1) != y).float().mean().item()


def transfer_data(train, x_train, y_train, x, y, eps):
    half = len(x_train) // 2
    surrogate = train("cnn", x_train[:half], y_train[:half])
    victim = train("cnn", x_train[half:], y_train[half:])
    return transfer(surrogate, victim, x, y, eps)


def transfer_architecture(train, x_train, y_train, x, y, eps):
    return transfer(train("mlp", x_train, y_train), train("cnn", x_train, y_train), x, y, eps)


def nes(scores, x, y, eps, budget):
    def loss(images):
        return -scores(images).gather(1, y[:, None])

    point = x.clone()
    for _ in range(budget // 50):
        g = torch.zeros_like(x)
        for _ in range(25):
            u = torch.randn_like(x)
            g += each(loss(point + 0.001 * u) - loss(point - 0.001 * u)) * u
        point = project_linf(point + eps / 4 * g.sign(), x, eps)
    return point


def label_only(labels, x, y, start, budget):
    low, high = torch.zeros(len(x)), torch.ones(len(x))
    for _ in range(budget):
        t = (low + high) / 2
        fooled = labels(x + each(t) * (start - x)) != y
        low, high = torch.where(fooled, low, t), torch.where(fooled, t, high)
    return x + each(high) * (start - x)


def eot(model, x, y, eps, steps, step_size, transform, views):
    point = x.clone()
    for _ in range(steps):
        g = sum(gradient(lambda p: model(transform(p)), point, y) for _ in range(views))
        point = project_linf(point + step_size * g.sign(), x, eps)
    return point
