import gzip
import struct

import pytest
import torch

import adv_data
from advlab.course.idx import load_mnist


def test_digits_are_seeded_balanced_images():
    x, y = adv_data.make_digits(100, seed=3)
    assert x.shape == (100, 1, 16, 16) and x.dtype == torch.float32
    assert x.min() == 0 and x.max() <= 1 and y.bincount().tolist() == [10] * 10
    assert torch.equal(x, adv_data.make_digits(100, seed=3)[0])
    assert not torch.equal(x, adv_data.make_digits(100, seed=4)[0])
    assert torch.equal(adv_data.test_set(first=7)[0], adv_data.test_set()[0][:7])


def test_a_glyph_is_the_union_of_its_segments():
    style = adv_data.random_style(20, seed=0)
    for digit, glyph in enumerate(adv_data.GLYPHS):
        lit = [torch.tensor([[name == s for name in "abcdefg"]] * 20) for s in glyph]
        union = torch.stack([adv_data.draw(one, style) for one in lit]).amax(0)
        assert torch.equal(adv_data.glyphs(torch.full((20,), digit), style), union)


def test_each_texture_brightens_half_of_the_pixels():
    assert (adv_data.textures(strength=0.5) == 0.5).sum((1, 2, 3)).tolist() == [128] * 10


def test_idx_files_load_under_their_usual_names_and_damage_is_named(tmp_path):
    images = struct.pack(">4I", 0x803, 2, 1, 2) + bytes([0, 255, 51, 0])
    labels = tmp_path / "T10K-labels.idx1-ubyte"
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    labels.write_bytes(struct.pack(">2I", 0x801, 2) + bytes([7, 3]))
    x, y = load_mnist(tmp_path, "test")
    assert x.flatten().tolist() == pytest.approx([0, 1, 0.2, 0]) and y.tolist() == [7, 3]
    with pytest.raises(ValueError, match="no train-images"):
        load_mnist(tmp_path, "train")
    labels.write_bytes(labels.read_bytes()[:-1])
    with pytest.raises(ValueError, match="cut short"):
        load_mnist(tmp_path, "test")
