"""Hugging Face image classifiers, tiny and made here."""

import io
import json

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from advlab.cli import attack
from advlab.cli.loading.networks import load_network
from advlab.cli.loading.photos import open_photo, png_bytes

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not transformers.is_torch_available(), reason="this torch needs transformers<5"
    ),
]

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 24, 3), dtype=np.uint8))
NORMALISING = {
    "image_processor_type": "ConvNextImageProcessor",
    "size": {"shortest_edge": 16},
    "image_mean": [0.1, 0.5, 0.7],
    "image_std": [0.2, 0.3, 0.4],
}
FLIPPING = {
    "image_processor_type": "MobileViTImageProcessor",
    "size": {"shortest_edge": 18},
    "crop_size": {"height": 16, "width": 16},
}


def saved(folder, processor=NORMALISING, labels=("cat, kitty", "dog"), **options):
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], id2label=dict(enumerate(labels)), **options
    )
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model


@pytest.mark.parametrize("settings", [NORMALISING, FLIPPING])
def test_a_model_gets_its_own_preprocessing_and_true_colours(settings, tmp_path):
    original, network = saved(tmp_path, settings), load_network(str(tmp_path))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    expected = original(**processor(PHOTO, return_tensors="pt")).logits
    x = network.pixels(PHOTO)[None]
    assert torch.allclose(network.logits(x), expected, atol=1e-5)
    assert torch.equal(network.pixels(open_photo(io.BytesIO(png_bytes(x[0])))), x[0])
    orange = network.pixels(Image.new("RGB", (30, 30), (255, 102, 0)))
    assert orange[:, 8, 8].tolist() == pytest.approx([1, 0.4, 0])
    assert (network.class_index("Kitty"), network.class_name(1)) == (0, "dog")


def test_classes_named_by_numbers_go_by_name(tmp_path):
    saved(tmp_path, labels="12345")
    assert list(map(load_network(str(tmp_path)).class_index, "015")) == [None, 0, 4]


@pytest.mark.parametrize(
    "head",
    [
        {"problem_type": "multi_label_classification"},
        {"problem_type": "regression"},
        {"labels": "a"},
    ],
)
def test_a_head_that_picks_no_class_is_refused(head, tmp_path):
    saved(tmp_path, **head)
    with pytest.raises(ValueError, match="regression or multi-label"):
        load_network(str(tmp_path))


def test_pickled_weights_are_refused_without_a_request_to_convert_them(tmp_path, monkeypatch):
    torch.save(saved(tmp_path).state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    requests = []
    monkeypatch.setattr("socket.getaddrinfo", lambda *address, **_: requests.append(address) or [])
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(tmp_path))
    with pytest.raises(ValueError, match="no file named model.safetensors"):
        load_network("someone/pickled")
    assert not requests


@pytest.fixture
def timm_model(tmp_path, monkeypatch):
    """A tiny ResNet for ImageNet's classes, which the hub seems to hold under any name."""
    timm = pytest.importorskip("timm")  # it needs torchvision; .ci/run installs both
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = timm.create_model("resnet10t", channels=(4, 4, 4, 4), zero_init_last=False).eval()
    model.fc.bias.data.zero_()  # or it would decide the answer, whatever the photo
    folder = tmp_path / "hub"
    arguments = {"model_args": {"channels": (4, 4, 4, 4)}, "safe_serialization": True}
    timm.models._hub.save_for_hf(model, folder, **arguments)
    for module in huggingface_hub, timm.models._hub:
        monkeypatch.setattr(
            module, "hf_hub_download", lambda repo_id, filename, **_: str(folder / filename)
        )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model, transform


def test_a_timm_model_gets_its_own_preprocessing_and_names(timm_model):
    original, transform = timm_model
    network = load_network("timm/tiny")
    expected = original(transform(PHOTO)[None])
    assert torch.allclose(network.logits(network.pixels(PHOTO)[None]), expected, atol=1e-5)
    assert network.class_index("n02123045") == network.class_index("tabby cat") == 281


def test_the_attack_command_fools_its_default_timm_model(timm_model, tmp_path, capsys):
    """timm's own model judges the saved file, with none of advlab's code between them."""
    original, transform = timm_model
    _resize, _crop, to_tensor, normalise = transform.transforms
    PHOTO.save(tmp_path / "photo.png")
    assert not attack.main([str(tmp_path / "photo.png"), "--eps", "32/255", "--out", str(tmp_path)])
    assert "timm/" in capsys.readouterr().out
    clean = transform(PHOTO)
    with Image.open(tmp_path / "photo-adversarial.png") as png:
        attacked = normalise(to_tensor(png))
    change = (attacked - clean) * normalise.std[:, None, None]
    assert change.abs().max() < 32.5 / 255
    assert original(attacked[None]).argmax() != original(clean[None]).argmax()
