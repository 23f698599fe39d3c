"""Users' models, data and photos, as they are really saved."""

import gzip
import io
import struct
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from advlab.cli.images import class_names
from advlab.cli.loading import datasets
from advlab.cli.loading.datasets import load_data
from advlab.cli.loading.networks import Network, imagenet_ids, load_network
from advlab.cli.loading.photos import fit, open_photo, png_bytes

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
GREY = RGB[..., 0]
BATCH, LABELS = np.stack([RGB, 255 - RGB]), np.array([1, 0])


def network(outputs, names="", shape=None):
    """Its answer is the last class for a bright image, and otherwise the first."""
    slopes = torch.linspace(0, 1, outputs)
    classes = class_names(names) if names else ()
    return Network(
        "net", lambda x: (x.flatten(1).mean(1, True) - 0.5) * slopes, shape, None, classes
    )


def stacked(data):
    return torch.stack([x for x, _ in data])


PLAIN = network(2)
NAMED = network(4, "tabby cat, n01\ndog\ncrane\ncrane")


def reread(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return np.array(open_photo(file))


def test_grey_and_16_bit_photos_keep_their_levels():
    assert (reread(Image.fromarray(GREY)) == GREY).all()
    for kind in "PNG", "TIFF", "PPM":
        assert (reread(Image.fromarray(GREY.astype(np.uint16) * 257), kind) == GREY).all()
    assert torch.equal(fit(Image.fromarray(GREY), (3, 6, 8))[2], torch.tensor(GREY))


def test_transparent_parts_are_white():
    alpha = np.where(GREY > 127, 255, 0).astype(np.uint8)
    assert (reread(Image.fromarray(np.dstack([RGB, alpha]))) == RGB | ~alpha[..., None]).all()
    assert (reread(Image.fromarray(np.dstack([GREY, alpha]))) == GREY | ~alpha).all()
    assert (reread(Image.new("P", (2, 2)), transparency=0) == 255).all()


def test_rotated_and_cmyk_photos():
    exif = Image.Exif()
    exif[0x0112] = 6  # the viewer turns it clockwise
    assert (reread(Image.fromarray(np.rot90(RGB)), exif=exif) == RGB).all()
    assert (reread(Image.fromarray(RGB).convert("CMYK"), "TIFF") == RGB).all()


@pytest.mark.parametrize("levels", [RGB, GREY[..., None], GREY[:, :1, None]])
def test_a_png_loses_nothing(levels):
    image = torch.tensor(levels).permute(2, 0, 1) / 255
    assert torch.equal(PLAIN.pixels(open_photo(io.BytesIO(png_bytes(image)))), image)


def test_bad_photos_name_the_cause(tmp_path, monkeypatch):
    path, png = tmp_path / "photo.png", png_bytes(torch.tensor(RGB).permute(2, 0, 1) / 255)
    for content, message in (b"", "not an image"), (png[:80], "truncated"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"photo.png.*{message}"):
            open_photo(path)
    with pytest.raises(ValueError, match="32-bit"):
        reread(Image.new("F", (2, 2)), "TIFF")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(ValueError, match="exceeds limit"):
        open_photo(io.BytesIO(png))


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": BATCH, "y": LABELS},
        {"X": BATCH.transpose(0, 3, 1, 2) / 255, "Y": np.eye(2)[LABELS]},
        {"images": BATCH.astype(">u2") * 257, "labels": LABELS[:, None].astype(">i4")},
        {"x_train": 0 * BATCH, "y_train": LABELS, "x_test": BATCH.astype(int), "y_test": LABELS},
        {"arr_0": np.asfortranarray(BATCH), "arr_1": LABELS.astype(bool)},
    ],
)
def test_npz_files_give_the_same_data(arrays, tmp_path):
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    data = load_data(tmp_path / "data.npz", PLAIN, 10)
    assert torch.allclose(stacked(data), torch.tensor(BATCH).permute(0, 3, 1, 2) / 255)
    assert data[0][0].dtype == torch.float32 and data.y.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": BATCH}, "pictures.*np.savez"),
        ({"x": BATCH, "y": LABELS[:1]}, "N of each"),
        ({"x": BATCH[:0], "y": LABELS[:0]}, "N of each"),
        ({"x": BATCH * 1.0, "y": LABELS}, "divide 0..255"),
        ({"x": BATCH.astype(int) - 128, "y": LABELS}, "ranges from -"),
        ({"x": BATCH // 200, "y": LABELS}, "uint8 and ranges from 0 to 1"),
        ({"x": BATCH * np.nan, "y": LABELS}, "NaN"),
        ({"x": BATCH, "y": LABELS + 1}, "labels run from 1 to 2"),
        ({"x": BATCH, "y": np.array(["cat", "dog"])}, "class indices"),
        ({"x": BATCH, "y": np.array([{}, {}])}, "allow_pickle"),
    ],
)
def test_bad_npz_files_name_the_cause(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(ValueError, match=f"data.npz.*{message}"):
        load_data(tmp_path / "data.npz", PLAIN, 10)


def test_a_sample_of_a_sorted_file_has_every_class_and_keeps_its_labels(tmp_path):
    y = np.arange(100) // 50
    np.savez(tmp_path / "data.npz", x=np.tile(y[:, None], 3) * 1.0, y=y)
    data = load_data(tmp_path / "data.npz", PLAIN, 20)
    assert 0 < data.y.sum() < len(data.y) == 20 and torch.equal(stacked(data)[:, 0].long(), data.y)
    assert data.y.tolist() == y[data.names].tolist()


def test_idx_by_folder_or_by_file(tmp_path):
    images = tmp_path / "t10k-images-idx3-ubyte.gz"
    images.write_bytes(gzip.compress(struct.pack(">4I", 0x803, 1, 6, 8) + GREY.tobytes()))
    labels = gzip.compress(struct.pack(">2IB", 0x801, 1, 7))
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(labels)
    for path in tmp_path, images:
        data = load_data(path, network(10), 10)
        assert torch.equal(data[0][0][0], torch.tensor(GREY) / 255) and data.y.tolist() == [7]


def test_a_gzip_file_with_a_bad_checksum_is_refused(tmp_path):
    packed = bytearray(gzip.compress(struct.pack(">4I", 0x803, 1, 6, 8) + GREY.tobytes()))
    packed[-8] ^= 1
    (path := tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(packed)
    with pytest.raises(ValueError, match="damaged: CRC"):
        load_data(path, PLAIN, 10)


def test_dark_16_bit_data_is_scaled_by_its_type(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.full((2, 3), 249, np.uint16), y=LABELS)
    data = load_data(tmp_path / "data.npz", PLAIN, 10)
    assert data[0][0].tolist() == pytest.approx([249 / 65535] * 3) and "65535" in data.source


@pytest.mark.parametrize(
    ("images", "labels", "given"),
    [
        ("X_val", "y_val", "X_val.npy"),
        ("test_images", "test_labels", ""),
        ("fog", "labels", "fog.npy"),
    ],
)
def test_npy_pairs(images, labels, given, tmp_path):
    np.save(tmp_path / images, BATCH)
    with pytest.raises(ValueError, match=f"beside it as {labels}.npy"):
        load_data(tmp_path / given, PLAIN, 10)
    np.save(tmp_path / labels, LABELS)
    data = load_data(tmp_path / given, PLAIN, 10)
    assert torch.equal(stacked(data), torch.tensor(BATCH).permute(0, 3, 1, 2) / 255)
    assert data.y.tolist() == [1, 0]
    np.save(tmp_path / labels, np.array([{}, {}]))
    with pytest.raises(ValueError, match="Python objects"):
        load_data(tmp_path / given, PLAIN, 10)


def test_cifar_10_binary_files(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 32), dtype=np.uint8)
    content = b"\x09" + x[0].tobytes() + b"\x04" + x[1].tobytes()
    (tmp_path / "test_batch.bin").write_bytes(content)
    data = load_data(tmp_path, network(10), 10)
    assert torch.equal(stacked(data), torch.tensor(x) / 255) and data.y.tolist() == [9, 4]
    (tmp_path / "data_batch_1.bin").write_bytes(content[:-1])
    with pytest.raises(ValueError, match="cut short"):
        load_data(tmp_path / "data_batch_1.bin", network(10), 10)


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    for profile, expected in (srgb, RGB), (swapped, RGB[..., ::-1]), (b"damaged", RGB):
        for photo in Image.fromarray(RGB), Image.fromarray(RGB).convert("RGBA"):
            assert abs(reread(photo, icc_profile=profile).astype(int) - expected).max() <= 1


def folder(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(RGB).save(root / name, "PNG")
    return root


@pytest.mark.parametrize(
    ("names", "model", "labels"),
    [
        ("10/a.png 02/b.PNG 02/._b.png __MACOSX/c.png", network(11), [2, 10]),
        ("cat/a.png ant/b.png ant/notes.txt Zebu/more/c.png", network(3), [0, 1, 2]),
        ("dog/a.png n01/b.png Tabby_Cat/c.png 3/d.png", NAMED, [3, 0, 1, 0]),
        ("ant/a.png cat/b.png", network(3, "cat, bee,ant"), [2, 0]),
        ("1/a.png 5/b.png", network(5, "1,2,3,4,5"), [0, 4]),
        ("cafe\u0301/a.png", network(2, "tea,caf\u00e9"), [1]),
        ("n02123045/a.png n15075141/b.png", network(1000), [281, 999]),
    ],
)
def test_folder_names_are_labels_and_the_mapping_is_shown(names, model, labels, tmp_path):
    data = load_data(folder(tmp_path, names), model, 10)
    assert data.y.tolist() == labels
    for name, label in zip(data.names, labels, strict=True):
        assert f"{name.partition('/')[0]} = {label}" in data.source


def test_a_model_that_answers_with_a_class_needs_class_names_only_for_named_folders(tmp_path):
    unnamed = Network("net", lambda x: torch.zeros(len(x), dtype=torch.long))
    assert load_data(folder(tmp_path / "a", "0/a.png 7/b.png"), unnamed, 10).y.tolist() == [0, 7]
    with pytest.raises(ValueError, match="answers with a class.*--classes"):
        load_data(root := folder(tmp_path / "b", "ant/a.png cat/b.png"), unnamed, 10)
    data = load_data(root, replace(unnamed, classes=class_names("cat,bee,ant")), 10)
    assert data.y.tolist() == [2, 0] and data.folders == {2: "ant", 0: "cat"}


def test_imagenet_ids_count_only_for_a_model_of_imagenet(tmp_path):
    folder(tmp_path, "n02123045/a.png")
    labels = ["tench, Tinca tinca", *(f"c{i}" for i in range(998)), "toilet tissue, toilet paper"]
    assert imagenet_ids() == sorted(set(imagenet_ids()))
    for first in [], ["background"]:
        model = network(1000 + len(first), "\n".join(first + labels))
        assert load_data(tmp_path, model, 10).y.tolist() == [281 + len(first)]
    with pytest.raises(ValueError, match="no class 'n02123045'"):
        load_data(tmp_path, network(1000, "\n".join(sorted(labels))), 10)


@pytest.mark.parametrize(
    ("names", "model", "message"),
    [
        ("a.heic", NAMED, "no images.*1 .heic"),
        ("a.png dog/b.png", NAMED, "mixes"),
        ("wolf/a.png", NAMED, "no class 'wolf'.*--classes"),
        ("crane/a.png", NAMED, "class 2 or 3"),
        ("0/a.png", network(2, "1,2"), "no class '0'"),
        ("1/a.png 2/a.png", PLAIN, "no class '2'.*--classes"),
        ("ant/a.png cat/a.png", network(3), "2 class folders for 3 outputs.*--classes"),
        ("ant/a.png bee/a.png cat/a.png", PLAIN, "3 class folders for 2 outputs"),
        ("ant/a.png cat/a.png", network(3, "ant,cat"), "3 classes but 2 class names"),
        ("ant/notes.txt cat/a.png", PLAIN, "ant holds no images.*--classes"),
        ("Train/a.png test/a.png", PLAIN, "parts of a data set"),
        ("one/x/a.png one/y/a.png two/x/a.png two/y/a.png", PLAIN, "parts of a data set"),
        ("train/dog/a.png val/dog/a.png", NAMED, "parts of a data set"),
    ],
)
def test_unclear_folders_are_refused(names, model, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load_data(folder(tmp_path, names), model, 10)


PETS = network(3, "cat,dog,bird")


@pytest.mark.parametrize(
    "table",
    [
        "filename,label\na.png,dog\nb.png,cat\n",
        "b.png,0\na.png,1.0\n",
        "\ufeffMy photos;;\r\n\r\nClass;Size;Image\r\nDog;7;A.PNG\r\ncat;8;images\\b.png\r\n",
        ",id,breed\n,a,dog\n,./images/b,cat\n",
        "path\tlabel\nmissing.png\tbird\nimages/a.png\tdog\nb.png\tcat\nb.png\tcat\n",
    ],
)
@pytest.mark.parametrize("given", ["", "labels.csv"])
def test_a_table_beside_a_folder_labels_its_photos(table, given, tmp_path):
    folder(tmp_path, "images/a.png images/b.png")
    (tmp_path / "labels.csv").write_bytes(table.encode())
    data = load_data(tmp_path / given, PETS, 10)
    assert data.names == ["images/a.png", "images/b.png"]
    assert data.y.tolist() == [1, 0]
    assert "of labels.csv" in data.source and "left out" not in data.source


def test_photos_and_rows_that_a_table_cannot_pair_are_counted(tmp_path):
    folder(tmp_path, "0.png 1.png 2.png 3.png 4.png")
    (tmp_path / "Labels.csv").write_text("label,id\n2,0\n0,1\n-1,2\n,3\n1,9\n")
    data = load_data(tmp_path, PETS, 10)
    assert (data.names, data.y.tolist()) == (["0.png", "1.png"], [2, 0])
    assert data.source.endswith("no label there: 3; rows that name no photo: 1")


@pytest.mark.parametrize(
    "table, message",
    [
        ("", "no column names the photos"),
        ("c.png,cat\n", "no column names the photos"),
        ("a.png,cat,dog\n", 'head it "label"'),
        ("a.png,cat\nb.png,wolf\n", "line 2: the model has no class 'wolf'.*--classes"),
        ("a.png,-1\nb.png,1\n", "line 1: the model has no class '-1'.*--classes"),
        ("a.png,cat\na.png,dog\n", "line 2: a.png gets a second class"),
        ("b,cat\n", "could be images/b.jpg or images/b.png"),
    ],
)
def test_an_unclear_table_is_refused(table, message, tmp_path):
    folder(tmp_path, "images/a.png images/b.png images/b.jpg")
    (tmp_path / "labels.csv").write_text(table)
    with pytest.raises(ValueError, match=message):
        load_data(tmp_path, PETS, 10)


def test_a_table_that_was_not_read_is_pointed_out(tmp_path):
    folder(tmp_path, "images/a.png")
    (tmp_path / "train.csv").write_text("a.png,bird\n")
    with pytest.raises(ValueError, match="give --data .*train.csv"):
        load_data(tmp_path, PETS, 10)
    assert load_data(tmp_path / "train.csv", PETS, 10).y.tolist() == [2]
    (tmp_path / "train.csv").rename(tmp_path / "labels.csv")
    assert "if labels.csv holds the labels" in load_data(tmp_path / "images", PETS, 10).source


def test_an_image_with_the_label_minus_one_is_left_out_and_counted(tmp_path):
    x = np.linspace(0, 1, 3).reshape(3, 1, 1)
    np.savez(tmp_path / "a.npz", x=x, y=[0, -1, 1])
    data = load_data(tmp_path / "a.npz", PLAIN, 10)
    assert (data.names, data.y.tolist()) == ([0, 2], [0, 1])
    assert stacked(data).flatten().tolist() == [0, 1]
    assert data.source.endswith("label -1: 1")
    with pytest.raises(ValueError, match="run from -1 to 1"):  # they may be the three classes
        load_data(tmp_path / "a.npz", PETS, 10)


def test_class_names_come_from_a_file_too(tmp_path):
    for text in "cat\r\n\r\n dog \r\n", "cat,dog\n":
        (tmp_path / "names.txt").write_text(text, "utf-8-sig")
        assert class_names(str(tmp_path / "names.txt")) == class_names("cat,dog")


def test_files_that_are_left_out_are_counted(tmp_path):
    source = load_data(folder(tmp_path, "a.png b.HEIC c.heic d.txt .e"), PLAIN, 10).source
    assert "1 of the 1 images" in source and source.endswith("format: 2 .heic, 1 .txt")


def test_photos_beyond_the_memory_limit_are_read_when_wanted(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "KEPT_BYTES", 2 * 4 * 4)
    for i, level in enumerate([0, 255, 51, 204]):
        Image.new("L", (2, 2), level).save(tmp_path / f"{i}.png")
    data = load_data(tmp_path, PLAIN, 10)
    assert stacked(data)[:, 0, 0, 0].tolist() == pytest.approx([0, 1, 0.2, 0.8])
    assert data.y.tolist() == [0, 1, 0, 1] and data.names[3] == "3.png"
    (tmp_path / "3.png").unlink()
    with pytest.raises(ValueError, match="3.png"):
        data[3]


def test_phone_photos_need_a_shape(tmp_path):
    Image.new("L", (4032, 3024)).save(tmp_path / "a.jpg")
    with pytest.raises(ValueError, match="too large.*--shape"):
        load_data(tmp_path, PLAIN, 10)
    assert load_data(tmp_path, network(2, shape=(3, 8, 8)), 10)[0][0].shape == (3, 8, 8)


def test_photos_of_different_sizes_need_a_shape(tmp_path):
    Image.new("L", (20, 20)).save(folder(tmp_path, "a.png") / "b.jpg")
    with pytest.raises(ValueError, match="--shape"):
        load_data(tmp_path, PLAIN, 10)
    data = load_data(tmp_path, network(2, shape=(3, 4, 5)), 10)
    assert stacked(data).shape == (2, 3, 4, 5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("net.py", "net.py:FUNCTION"),
        ("net.py:missing", "no function 'missing'"),
        ("net.py:nothing", "returned a NoneType"),
        ("net.py:needs", "argument: 'size'"),
        ("net.py:fails", "net.py, line 3: FileNotFoundError"),
        ("script.py:build", "script.py.*: it exits"),
        ("other.py:build", "no Python file"),
        ("weights.pt", "FILE.py:FUNCTION"),
    ],
)
def test_bad_models_name_the_cause(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # restores sys.path afterwards
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    (tmp_path / "net.py").write_text(
        "def nothing(): pass\ndef needs(size): pass\ndef fails(): open('a.pt')\n"
    )
    with pytest.raises(ValueError, match=message):
        load_network(name)
