"""Folders that are read lazily give what they would give in memory."""

import io
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from cpal import ActiveLearner
from cpal.data import FolderItems, files, folder_items, image_folder
from cpal.data.backbone import Backbone
from cpal.data.features import fit_features
from cpal.data.headers import may_be_deep
from cpal.data.images import ImageFormat
from cpal.errors import InputError
from cpal.numerics import memory
from cpal.store import cache_folder
from tests.data.test_deep import PIXELS, WRITERS, png
from tests.test_own_parts import Lazy

PICTURE = Image.fromarray(PIXELS.astype("u1"))


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.fixture
def mixed(tmp_path):
    """Seven files, of which three are deep. One of those has a JPEG's suffix, and one comes out nearly black."""
    exif = Image.Exif()
    exif[0x0112] = 6
    clear = Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]]).astype("u1"))
    contents = {
        "a b/turned.jpg": saved(PICTURE, "JPEG", exif=exif),
        "a/bright.jpg": png(PIXELS[..., :1] * 200),
        "a/clear.png": saved(clear, "PNG"),
        "a/dim.png": png(PIXELS[..., :1]),
        "b/colour.tif": WRITERS["tiff"](PIXELS * 3),
        "b/plain.tif": saved(PICTURE, "TIFF"),
        "top.bmp": saved(PICTURE, "BMP"),
    }
    for name, content in contents.items():
        (tmp_path / "mixed" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mixed" / name).write_bytes(content)
    return tmp_path / "mixed"


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that `FolderItems` decode."""
    names = []
    decode = folder_items.decode

    def record(content, name, image_format):
        names.append(name.rpartition("/")[2])
        return decode(content, name, image_format)

    monkeypatch.setattr(folder_items, "decode", record)
    return names


@pytest.mark.parametrize("grey", [False, True])
def test_pixels_and_warnings_are_those_of_read_images(mixed, caplog, grey):
    expected = files.read_images(mixed, ImageFormat.of((5, 7), grey))
    for _ in range(2):  # the second time from the cache
        items = FolderItems(mixed, (5, 7), grey)
        assert torch.equal(items.read_all(), expected.pixels) and items.shape == expected.pixels.shape
        assert items.image_format == expected.image_format
    assert items.paths == [mixed / path for path in expected.paths]
    assert "a/dim.png" in caplog.messages[0] and caplog.messages == caplog.messages[:1] * 3


def test_rows_are_indexed_like_a_tensors(mixed, device):
    items = FolderItems(mixed, 4)
    pixels = items.read_all()
    threads = torch.get_num_threads()
    tensors = [torch.tensor([3, -1, 3]), torch.tensor(2), torch.arange(0), torch.arange(7) > 4, torch.eye(2).long()]
    for rows in [1, -1, slice(1, None, 2), slice(0)]:
        assert torch.equal(items[rows], pixels[rows])
    for rows in tensors:
        assert torch.equal(items[rows.to(device)], pixels[rows])
    assert torch.equal(items.subset(tensors[0].to(device))[:], pixels[tensors[0]])
    assert torch.get_num_threads() == threads
    with pytest.raises(IndexError):
        items[7]


def test_only_what_is_needed_is_decoded(mixed, decoded):
    FolderItems(mixed, 4)
    assert sorted(decoded) == ["bright.jpg", "colour.tif", "dim.png"]
    decoded.clear()
    FolderItems(mixed, 4).subset(torch.tensor([6, 2]))[:1]
    assert decoded == ["top.bmp"]


def test_a_folder_keeps_one_record_which_follows_its_files(mixed):
    assert FolderItems(mixed, (6, 8)).image_format.deep_range == (0, 255 * 200)
    (mixed / "a" / "bright.jpg").write_bytes(png(PIXELS[..., :1] * 2))
    assert FolderItems(mixed, (6, 8)).image_format.deep_range == (0, 255 * 2)
    assert len(list(cache_folder().rglob("*.pt"))) == 1


@pytest.mark.parametrize("kind", WRITERS)
def test_no_deep_file_is_skipped(kind):
    assert may_be_deep(io.BytesIO(WRITERS[kind](PIXELS)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF"])
def test_files_of_8_bits_are_skipped(kind):
    assert not may_be_deep(io.BytesIO(saved(PICTURE, kind)))


def test_the_fingerprint_and_paths_follow_the_rows(mixed, tmp_path):
    items = FolderItems(mixed, 4)
    moved = shutil.copytree(mixed, tmp_path / "moved")
    assert FolderItems(moved, 4).fingerprint == items.fingerprint != FolderItems(mixed, 5).fingerprint
    (moved / "top.bmp").write_bytes(saved(PICTURE.rotate(180), "BMP"))
    assert FolderItems(moved, 4).fingerprint != items.fingerprint
    paths = items.paths
    backwards = items.subset(torch.arange(7).flip(0))
    assert backwards.paths == paths[::-1] and backwards.fingerprint != items.fingerprint


def test_a_loaders_worker_reads_them(mixed):
    items = FolderItems(mixed, 4)
    unpickled = pickle.loads(pickle.dumps(items))
    loader = DataLoader(unpickled, batch_size=None, sampler=torch.arange(7).split(4), num_workers=1)
    assert torch.equal(torch.cat(list(loader)), items.read_all())


def test_faults_are_named(photos, tmp_path):
    items = FolderItems(photos, 4)
    items.paths[0].unlink()
    items.paths[1].write_bytes(b"\x89PNG")
    items.paths[2].write_bytes(png(PIXELS))
    for row, message in enumerate(["00.png cannot be opened", "01.png cannot be read", "02.png has changed"]):
        with pytest.raises(InputError, match=f"blue/{message}"):
            items[torch.tensor([5, row])]
    with pytest.raises(InputError, match=r"blue/00\.png"):
        _ = items.fingerprint
    (tmp_path / "empty").mkdir()
    faults = {tmp_path / "nowhere": "does not exist", items.paths[5]: "not a folder", tmp_path / "empty": "no images"}
    for root, message in faults.items():
        with pytest.raises(InputError, match=message):
            FolderItems(root)


def test_a_data_set_is_the_same_either_way(mixed, tmp_path, monkeypatch):
    root = tmp_path / "outer"
    for split in ("train", "test"):
        shutil.copytree(mixed, root / "inner" / split)
    (root / "cover.png").write_bytes(png(PIXELS[..., :1] * 250))  # it must not widen the range
    held = image_folder(str(root), 65)
    monkeypatch.setattr(memory, "ALWAYS_HELD_BYTES", 0)
    lazy = image_folder(str(root), 65)
    assert isinstance(lazy.inputs, FolderItems) and torch.equal(lazy.inputs.read_all(), held.inputs)
    assert (lazy.ids, lazy.classes, lazy.image_format) == (held.ids, held.classes, held.image_format)
    assert torch.equal(lazy.labels, held.labels) and torch.equal(lazy.is_test, held.is_test)


def test_archives_and_small_images_that_fit_stay_in_memory(mixed, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "ALWAYS_HELD_BYTES", 0)
    archive = shutil.make_archive(str(tmp_path / "packed"), "zip", mixed)
    assert isinstance(image_folder(archive, 65).inputs, torch.Tensor)
    assert isinstance(image_folder(str(mixed), 64).inputs, torch.Tensor)
    monkeypatch.setattr(memory, "HELD_SHARE", 0)
    assert isinstance(image_folder(str(mixed), 64).inputs, FolderItems)


def test_a_backbone_reads_blocks_and_other_extractors_get_a_tensor(mixed, backbone, monkeypatch):
    class Own(Backbone):
        def fit(self, images):
            return images.flatten(1), {}

    items = FolderItems(mixed, 32)
    pixels = items.read_all()
    assert torch.equal(fit_features(Own(), items)[0], pixels.flatten(1))
    monkeypatch.delattr(FolderItems, "read_all")
    extractor = Backbone(backbone, 32)
    assert torch.equal(fit_features(extractor, items)[0], extractor.transform(pixels, {}))


def test_an_active_learner_takes_a_folder(mixed, tmp_path, monkeypatch):
    monkeypatch.setattr(folder_items, "free_memory", lambda device: 10**6)
    with pytest.raises(InputError, match=r"Lower their size.*backbone"):
        ActiveLearner(FolderItems(mixed, 512), classes=2)
    assert ActiveLearner(mixed, classes=2).features.shape[1:] == (3, 32, 32)
    active = ActiveLearner(str(mixed), classes=2, learner=Lazy(), strategy="random")
    active.teach([0, 1], [0, 1])
    active.save(tmp_path / "saved.pt")
    loaded = ActiveLearner.load(tmp_path / "saved.pt", learner=Lazy(), features=mixed)
    assert loaded.features is None and loaded.query(2).tolist() == active.query(2).tolist()
