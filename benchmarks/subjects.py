"""The models and inputs that the benchmarks attack."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import adv_data
import advlab
import models
from advlab.core.adapter import normalized
from advlab.core.seeds import Random
from advlab.course.idx import load_mnist
from benchmarks.harness import Task


def digits() -> Task:
    return _task("digits", models.load_model_a(), *adv_data.test_set(), eps=0.08, classes=10)


def mnist(folder: Path) -> Task:
    """An ordinary network, without Model A's tuned memory layout."""

    def network() -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(1, 16, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 4, 2, 1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(1568, 100),
            nn.ReLU(),
            nn.Linear(100, 10),
        )

    model = models.train("MNIST network", network, *load_mnist(folder, "train"), 0, epochs=2)
    return _task("mnist", model, *load_mnist(folder, "test", 2000), eps=0.1, classes=10)


def resnet18(photos: Path) -> Task:
    """Random 224 x 224 crops of the photos in a folder, labelled by the model."""
    import timm
    from PIL import Image

    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    config = timm.data.resolve_model_data_config(network)
    model = normalized(network, config["mean"], config["std"]).eval()
    paths = sorted(path for path in photos.iterdir() if path.suffix in (".png", ".jpg"))
    images = [torch.tensor(np.array(Image.open(p).convert("RGB"))).permute(2, 0, 1) for p in paths]
    random = Random(0)
    crops = []
    for i in range(40):
        image = images[i % len(images)]
        top, left = (int(random.integers(side - 223, 1)) for side in image.shape[1:])
        crops.append(image[:, top : top + 224, left : left + 224] / 255)
    x = torch.stack(crops)
    with torch.no_grad():
        return _task("resnet18", model, x, model(x).argmax(1), eps=2 / 255, classes=1000)


def _task(name: str, model: nn.Module, x: Tensor, y: Tensor, eps: float, classes: int) -> Task:
    target = advlab.random_targets(y, classes)
    return Task(name, model, x, y, target, eps, classes)
