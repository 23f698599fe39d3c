"""Hugging Face models: only downloaded, read from safetensors, and with none of their code run."""

import importlib.metadata
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from advlab.core.console import first_line, require

MODEL_FILES = ["config.json", "model*.safetensors*"]


@contextmanager
def loading(name: str | Path, library: str) -> Iterator[Any]:
    """The library. It raises many kinds of error, often pages long; each becomes one line."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # which makes requests of its own
    module = _import(library)
    try:
        yield module
    except Exception as error:
        raise ValueError(f"cannot load {name}: {first_line(error)}") from None


def load(name: str | Path, task: str, preprocessor: str, its_files: list[str]) -> tuple[Any, Any]:
    """A model, and its tokenizer or image processor, from those two of transformers' classes."""
    with loading(name, "transformers") as transformers:
        from huggingface_hub import snapshot_download

        if not transformers.is_torch_available():
            raise ValueError(
                f"torch {torch.__version__} is too old for this transformers; "
                'run: pip install "transformers<5"'
            )
        # Given a name, transformers would ask an outside service to convert pickled weights.
        folder = name
        if not Path(name).is_dir():
            folder = snapshot_download(str(name), allow_patterns=MODEL_FILES + its_files)
        safely = {"trust_remote_code": False, "local_files_only": True}
        network, report = getattr(transformers, task).from_pretrained(
            folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **safely
        )
        if report["missing_keys"]:
            raise ValueError(
                f"it has no trained {min(report['missing_keys'])}, so its answers would be "
                "random; choose a model that was trained for this task"
            )
        prepare = getattr(transformers, preprocessor).from_pretrained(folder, **safely)
    return network.eval().requires_grad_(False), prepare


def class_names_in(config: Any) -> list[str]:
    if config.num_labels < 2 or config.problem_type in ("regression", "multi_label_classification"):
        raise ValueError("the model is for regression or multi-label; use one that picks one class")
    return [config.id2label[i] for i in range(config.num_labels)]


def _import(library: str) -> Any:
    """timm needs torchvision, and transformers uses it if it is there. It must suit this torch."""
    if find_spec("torchvision"):
        try:
            importlib.import_module("torchvision")
        except (RuntimeError, ImportError, AttributeError, OSError) as error:
            raise ValueError(
                f"torchvision was built for another torch ({first_line(error)}); run: "
                f"pip uninstall torchvision; and then, only for timm's models: {_timm_install()}"
            ) from None
    if library == "timm" and not (find_spec("timm") and find_spec("torchvision")):
        raise ValueError(f"this needs timm; to add it and keep your torch, run: {_timm_install()}")
    return require(library, "hub")


def _timm_install() -> str:
    """Left to itself, pip takes the newest torchvision, and replaces torch to suit it."""
    version = importlib.metadata.version("torch")
    _, _, build = version.partition("+")
    if not build:
        return f"pip install timm torch=={version}"
    # A build such as 2.13.0+cpu comes from PyTorch's own index, and so must its torchvision.
    index = f"https://download.pytorch.org/whl/{build}"
    return f"pip install torchvision torch=={version} --index-url {index}; pip install timm"
