import logging
import shutil
from types import SimpleNamespace

import pytest
import torch
import torchvision
from PIL import Image
from torch.utils.data import TensorDataset

from cpal import data
from cpal.errors import InputError


def put(path, shade=0, size=(12, 16), mode="L"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size, shade).convert(mode).save(path)


def packed(folder, kind):
    return shutil.make_archive(str(folder.parent / "packed"), kind, folder.parent, folder.name)


def test_a_folder_keeps_its_colours_and_names(photos):
    found = data.image_folder(str(photos), size=(10, 12))
    assert found.classes == ["blue", "green", "red"] and found.ids[41] == "green/01.png"
    assert found.inputs.shape == (120, 3, 10, 12)
    assert torch.equal(2 - found.inputs.float().mean((2, 3)).argmax(1), found.labels)


@pytest.mark.parametrize("kind", [None, "zip", "gztar", "xztar"])
def test_archives_and_strays_change_nothing(photos, kind):
    clean = data.image_folder(str(photos))
    for stray in ("red/Thumbs.db", "red/._00.png", ".ipynb_checkpoints/a.png", "__MACOSX/red/a.png", "notes/a.txt"):
        (photos / stray).parent.mkdir(parents=True, exist_ok=True)
        (photos / stray).write_text("not an image")
    put(photos / "cover.png")
    found = data.image_folder(packed(photos, kind) if kind else str(photos))
    assert (found.ids, found.fingerprint) == (clean.ids, clean.fingerprint)


def test_odd_names_nesting_and_links(tmp_path):
    for name in ("1/a+b=c.PNG", "01/deep/é.png", "NA/x y.JPG", "train/a.png", "test/a.png"):
        put(tmp_path / name)
    (tmp_path / "1" / "loop").symlink_to(tmp_path)
    found = data.image_folder(str(tmp_path))
    assert found.classes == ["01", "1", "NA", "test", "train"] and len(found.ids) == 5 and found.is_test is None


@pytest.mark.parametrize(
    "folders, tests", [(["Train", "Test"], 2), (["train", "val"], 2), (["train", "valid", "test"], 2)]
)
def test_a_folders_own_test_split(tmp_path, folders, tests):
    for folder in folders:
        put(tmp_path / folder / "cat" / "a.png")
        put(tmp_path / folder / "dog" / "a.png")
    found = data.image_folder(str(tmp_path))
    assert found.classes == ["cat", "dog"]
    assert [item for item, test in zip(found.ids, found.is_test, strict=True) if test] == [
        f"{folders[-1]}/{name}/a.png" for name in ("cat", "dog")[:tests]
    ]


def test_a_test_folder_without_classes_is_left_out(tmp_path):
    for name in ("train/cat/a.png", "train/dog/a.png", "test/a.png"):
        put(tmp_path / name)
    found = data.image_folder(str(tmp_path))
    assert found.classes == ["cat", "dog"] and len(found.ids) == 2 and found.is_test is None


def test_the_cache_follows_content_and_settings(photos, caplog):
    caplog.set_level(logging.INFO, "cpal")
    first = data.image_folder(str(photos))
    assert not caplog.records
    moved = shutil.copytree(photos, photos.parent / "moved")
    assert data.image_folder(str(moved)).fingerprint == first.fingerprint and "Reused" in caplog.text
    assert data.image_folder(str(photos), grey=True).inputs.shape[1] == 1
    put(photos / "blue" / "00.png", 9)
    assert data.image_folder(str(photos)).inputs[0].unique().tolist() == [9]


def test_faults_are_named(photos, tmp_path):
    cut = tmp_path / "cut.tar.gz"
    with open(packed(photos, "gztar"), "rb") as whole:  # noqa: PTH123
        cut.write_bytes(whole.read(20_000))
    (photos / "red" / "07.png").write_bytes(b"\x89PNG")
    faults = {
        tmp_path / "nowhere": "does not exist",
        cut: "whole zip or tar",
        photos: "red/07.png",
        photos / "blue": "no images",
    }
    for root, message in faults.items():
        with pytest.raises(InputError, match=message):
            data.image_folder(str(root))


@pytest.mark.parametrize("kind", [None, "zip"])
def test_ar_tells_men_from_women(tmp_path, kind):
    for shade, name in enumerate(["M-001-01", "M-001-26", "M-002-01", "w-001-01"]):
        put(tmp_path / "AR" / "test2" / f"{name}.bmp", shade, (120, 165), "RGB")
        (tmp_path / "AR" / "test2" / f"{name}.txt").write_text("landmarks")
    found = data.ar(packed(tmp_path / "AR", kind) if kind else str(tmp_path / "AR"))
    assert found.classes == ["M-001", "M-002", "W-001"] and found.labels.tolist() == [0, 0, 1, 2]
    assert found.inputs.shape == (4, 1, 50, 50) and found.inputs[:, 0, 0, 0].tolist() == [0, 1, 2, 3]


def test_yaleb_skips_ambient_and_bad_shots(tmp_path):
    for person in ("yaleB01", "yaleB15"):
        for shot in ("P00A+000E+00", "P00A-110E-20", "P00_Ambient"):
            put(tmp_path / "CroppedYale" / person / f"{person}_{shot}.pgm")
        (tmp_path / "CroppedYale" / person / f"{person}_P00A+050E-40.pgm.bad").write_text("bad")
    found = data.yaleb(packed(tmp_path / "CroppedYale", "xztar"))
    assert found.classes == ["yaleB01", "yaleB15"] and len(found.ids) == 4


def test_caltech_takes_its_classes_from_the_nested_archive_or_a_download(tmp_path, monkeypatch):
    folder = tmp_path / "caltech101" / "101_ObjectCategories"
    for name in ("crab", "ewer", "Faces", "BACKGROUND_Google"):
        put(folder / name / "image_0001.jpg")
    (tmp_path / "caltech-101").mkdir()
    shutil.move(packed(folder, "gztar"), tmp_path / "caltech-101" / "101_ObjectCategories.tar.gz")
    ids = ["crab/image_0001.jpg", "ewer/image_0001.jpg"]
    assert data.caltech(packed(tmp_path / "caltech-101", "zip")).ids == ids
    monkeypatch.setattr(
        torchvision.datasets, "Caltech101", lambda root, download: SimpleNamespace(root=root / "caltech101")
    )
    assert data.caltech(str(tmp_path), download=True).ids == ids


def test_generated_faces_have_ars_shape_and_follow_their_seed():
    faces = data.generated_faces()
    assert faces.inputs.shape == (2600, 1, 50, 50) and faces.labels.bincount().tolist() == [26] * 100
    assert all("generated" in name for name in (faces.name, faces.ids[0], faces.classes[0]))
    assert faces.fingerprint == data.generated_faces().fingerprint != data.generated_faces(seed=1).fingerprint


def test_a_dataset_of_tensors_with_its_test_split():
    images = torch.rand(6, 8, 9, 3, generator=torch.Generator().manual_seed(0))
    found = data.from_dataset(TensorDataset(images[:4], torch.tensor([10, 2, 2, 10])), [(images[4].numpy(), 2)])
    assert found.classes == ["2", "10"] and found.labels.tolist() == [1, 0, 0, 1, 0]
    assert found.is_test.tolist() == [False] * 4 + [True] and found.ids[-1] == "test/0"
    assert torch.equal(found.items[:], images[:5].permute(0, 3, 1, 2))


def test_a_dataset_of_pillow_images_reads_like_its_folder(photos):
    found = data.from_dataset(torchvision.datasets.ImageFolder(photos))
    folder = data.image_folder(str(photos))
    assert torch.equal(found.items[:], folder.inputs) and torch.equal(found.labels, folder.labels)
    assert found.classes == folder.classes and found.image_format.height == 32


def test_a_large_dataset_is_not_held_and_reads_the_same(photos, monkeypatch):
    dataset = torchvision.datasets.ImageFolder(photos)
    held = data.from_dataset(dataset, size=70)
    monkeypatch.setattr("cpal.numerics.memory.ALWAYS_HELD_BYTES", 0)
    lazy = data.from_dataset(dataset, size=70)
    assert lazy.items.in_memory is None and torch.equal(lazy.items[:], held.items.in_memory)
    assert lazy.fingerprint == held.fingerprint


@pytest.mark.parametrize(
    "items, message",
    [
        ([], "empty"),
        ([{"x": 1}], "label_key"),
        ([torch.zeros(2)], "pair"),
        ([(torch.zeros(2), 0), (torch.zeros(3), 1)], "Item 1"),
        ([(torch.zeros(2), torch.zeros(2))], "one class"),
        ([(torch.zeros(2), 0), (torch.zeros(2), 0)], "at least two"),
        ([(torch.zeros(2) / 0, 0), (torch.zeros(2), 1)], "NaN"),
    ],
)
def test_a_bad_dataset_is_named(items, message):
    with pytest.raises(InputError, match=message):
        data.from_dataset(items).items.read_all()
