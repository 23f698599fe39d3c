"""A user's image classifier: from a Python file, from timm or from Hugging Face."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from advlab.cli.loading.photos import fit
from advlab.core import pretrained
from advlab.core.adapter import Model, adapted, normalized
from advlab.core.class_names import ClassNames
from advlab.core.console import first_line, require
from advlab.core.judge import logits_of
from advlab.core.user_code import load_function, names_a_file, users_errors

MOST_PIXELS = 2**21  # of a photo that is used at its own size; 1920 x 1080 fits
PROCESSOR_FILES = ["preprocessor_config.json", "processor_config.json"]


@dataclass(frozen=True)
class Network:
    """A model of pixels in [0, 1], and what is known about its inputs and classes."""

    name: str
    model: Model
    shape: tuple[int, ...] | None = None  # (C, H, W)
    crop: Callable[[Any], Tensor] | None = None  # its own way from an RGB photo to (C, H, W) bytes
    classes: Sequence[Sequence[str]] = ()  # the names of each class; the first is for display
    device: torch.device | str = "cpu"

    def pixels(self, photo: Any) -> Tensor:
        """The model's input. A photo of the right size is not resampled, which undoes attacks."""
        if self.shape is None and photo.width * photo.height > MOST_PIXELS:
            raise ValueError(
                f"a photo of {photo.width} x {photo.height} pixels is too large to use as it is; "
                "give the model's input with --shape C H W, such as --shape 3 224 224"
            )
        if self.crop is None or (self.shape and photo.size[::-1] == self.shape[1:]):
            return fit(photo, self.shape) / 255
        return self.crop(photo.convert("RGB")) / 255

    def logits(self, x: Tensor) -> Tensor:
        x = x.to(self.device)
        with adapted(self.model, x, gradients=False, seed=0) as adapter:
            return logits_of(adapter, x)

    def count_classes(self, image: Tensor) -> float:
        """Try the model on one input. The count is infinite if nothing tells it."""
        try:
            with adapted(self.model, image[None].to(self.device), gradients=False) as adapter:
                count = adapter.traits.classes  # None if it answers with a class
        except RuntimeError as error:
            raise ValueError(
                f"{self.name} fails on inputs shaped {tuple(image.shape)}: "
                f"{first_line(error.__cause__ or error)}; it must take a batch of any size, and "
                "for photos you may give its input with --shape C H W"
            ) from None
        if count and self.classes and len(self.classes) != count:
            raise ValueError(
                f"{self.name} has {count} classes but {len(self.classes)} class names; "
                "give --classes one name for each, in order"
            )
        return count or len(self.classes) or math.inf

    def class_name(self, index: int) -> str:
        return self.classes[index][0] if index < len(self.classes) else f"class {index}"

    def class_index(self, name: str) -> int | None:
        """The class with this name. A number is an index, unless classes are named by numbers."""
        return self._names.find(name)

    @cached_property
    def _names(self) -> ClassNames:
        return ClassNames(self.classes)


def named_classes(labels: Sequence[str]) -> list[list[str]]:
    """The names in labels such as "tabby, tabby cat". ImageNet's classes get their ids too."""
    classes = [[*label.split(", "), label] for label in labels]
    last = classes[-1000:]  # some models put "background" first
    if len(last) == 1000 and "tench" in last[0] and "toilet tissue" in last[-1]:
        for names, wordnet_id in zip(last, imagenet_ids(), strict=True):
            names.append(wordnet_id)
    return classes


def imagenet_ids() -> list[str]:
    """The WordNet ids of the 1,000 classes of ILSVRC 2012, in the order that models use."""
    return Path(__file__).with_name("imagenet_ids.txt").read_text("ascii").split()


def load_network(name: str) -> Network:
    """`name` is FILE.py:FUNCTION, timm/NAME, or a Hugging Face model's name or folder."""
    if names_a_file(name):
        return Network(name, _from_file(name))
    if not Path(name).is_dir() and (Path(name).exists() or name.count("/") != 1):
        raise ValueError(
            f"cannot use {name} as a model; give timm/NAME, a Hugging Face OWNER/NAME or folder, "
            "or FILE.py:FUNCTION for a function that builds the model and loads its weights"
        )
    require("PIL", "audit")
    return _from_timm(name) if name.startswith("timm/") else _from_transformers(name)


def _from_file(name: str) -> Model:
    path, build = load_function(name)
    if isinstance(build, nn.Module):
        return build
    with users_errors(path):
        model = build()
    if not callable(model):
        raise ValueError(f"{name} returned a {type(model).__name__}; return the model")
    return model


def _from_timm(name: str) -> Network:
    with pretrained.loading(name, "timm") as timm:
        from huggingface_hub import hf_hub_download

        # Naming the file keeps timm from falling back on pickled weights.
        file = {"file": hf_hub_download(name, "model.safetensors")}
        network = timm.create_model(f"hf-hub:{name}", pretrained=True, pretrained_cfg_overlay=file)
    config = timm.data.resolve_model_data_config(network)
    classes = named_classes(network.pretrained_cfg.get("label_names") or ())
    subset = timm.data.infer_imagenet_subset(network)
    if subset and not classes:
        info = timm.data.ImageNetInfo(subset)
        pairs = zip(info.label_descriptions(), info.label_names(), strict=True)
        classes = [[*description.split(", "), synset] for description, synset in pairs]
    model = normalized(network, config["mean"], config["std"]).eval()
    crop = timm.data.create_transform(**config, normalize=False)
    return Network(name, model, tuple(config["input_size"]), crop, classes)


def _from_transformers(name: str) -> Network:
    from PIL import Image

    network, processor = pretrained.load(
        name, "AutoModelForImageClassification", "AutoImageProcessor", PROCESSOR_FILES
    )
    classes = named_classes(pretrained.class_names_in(network.config))

    def process(photo: Any) -> Tensor:
        return processor(photo, return_tensors="pt")["pixel_values"][0].float()

    # Processors scale, shift and swap channels in many ways. Plain colours show the net effect.
    colours = "black", "white", "red", "lime", "blue"
    plain = torch.stack([process(Image.new("RGB", (256, 256), colour)) for colour in colours])
    channels, height, width = plain.shape[1:]
    low, high, *primaries = plain[:, :, height // 2, width // 2]
    source = (torch.stack(primaries) - low).abs().argmax(0).tolist() if channels == 3 else [0]
    rgb = torch.tensor(source).argsort()
    if source != sorted(source):
        network.register_forward_pre_hook(lambda _, inputs: inputs[0][:, source])
    span = (high - low)[rgb]
    low = low[rgb]

    def crop(photo: Any) -> Tensor:
        pixels = (process(photo)[rgb] - low[:, None, None]) / span[:, None, None]
        return (255 * pixels).round().clamp(0, 255)

    model = normalized(network, -low / span, 1 / span).eval()
    return Network(name, model, (channels, height, width), crop, classes)
