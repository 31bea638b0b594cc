import gzip
import pickle
import struct

import numpy as np
import pytest
import torch

from cpal.data import arrays, torchvision_data
from cpal.data.backbone import Backbone
from cpal.errors import InputError

IMAGES = torch.randint(256, (9, 3, 160, 160), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def test_features_agree_with_timms_own_transform(backbone):
    import timm

    network = timm.create_model(backbone, pretrained=True, num_classes=0).eval()
    normalise = timm.data.create_transform(**timm.data.resolve_model_data_config(network)).transforms[-1]
    expected = network(normalise(IMAGES / 255))
    assert torch.cosine_similarity(Backbone(backbone, 160).transform(IMAGES, {}), expected).min() > 0.999


def test_only_new_images_are_embedded(backbone, monkeypatch):
    embedded = []
    embed = Backbone.embed
    monkeypatch.setattr(Backbone, "embed", lambda self, images: embedded.append(len(images)) or embed(self, images))
    first = Backbone(backbone, 32).fit(IMAGES[:6])[0]
    extended = Backbone(backbone, 32).fit(IMAGES.flip(0).repeat(2, 1, 1, 1))[0]
    Backbone(backbone, 48).fit(IMAGES[:2, :1])
    assert embedded == [6, 3, 2] and torch.equal(extended.flip(0)[:6], first)


def test_features_do_not_keep_the_networks_other_tokens(backbone):
    features = Backbone(backbone, 32).embed(IMAGES[:2])
    assert features.untyped_storage().nbytes() == features.nbytes


def test_what_a_backbone_cannot_take(backbone):
    with pytest.raises(InputError, match="could not be loaded"):
        Backbone("no_such_model").fit(IMAGES)
    with pytest.raises(InputError, match="Normalize"):
        Backbone(backbone).fit(IMAGES / 128 - 1)


def test_numpy_files(tmp_path):
    features = np.arange(8, dtype="float16").reshape(4, 2)
    names = np.array(["b", "01", "b", "1"])
    np.savez(tmp_path / "both.npz", X=features, y=names, is_test=[0, 0, 0, 1])
    np.save(tmp_path / "x.npy", features)
    np.save(tmp_path / "y.npy", [[3.0], [7.0], [3.0], [7.0]])
    both = arrays(tmp_path / "both.npz")
    apart = arrays(tmp_path / "x.npy", tmp_path / "y.npy")
    assert both.inputs.tolist() == apart.inputs.tolist() == features.tolist()
    assert (both.classes, both.labels.tolist(), both.is_test.sum()) == (["01", "1", "b"], [2, 0, 2, 1], 1)
    assert (apart.classes, apart.labels.tolist()) == (["3", "7"], [0, 1, 0, 1])
    with pytest.raises(InputError, match="no labels"):
        arrays(tmp_path / "x.npy")
    for labels, message in [(names.astype(object), "Python objects"), ([1, 2], "shape"), ([1, 2, 1, np.nan], "NaN")]:
        np.save(tmp_path / "y.npy", labels)
        with pytest.raises(InputError, match=message):
            arrays(tmp_path / "x.npy", tmp_path / "y.npy")


def test_torchvisions_files_are_read_and_not_fetched_unasked(tmp_path):
    with pytest.raises(InputError, match=r"data\.download=true"):
        torchvision_data("CIFAR10", tmp_path)
    (raw := tmp_path / "FashionMNIST" / "raw").mkdir(parents=True)
    for part, count in [("train", 3), ("t10k", 2)]:
        (raw / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, count, 28, 28) + bytes(784 * count))
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + bytes(range(count)))
    data = torchvision_data("FashionMNIST", tmp_path)
    assert data.inputs.shape == (5, 1, 28, 28) and data.labels[data.is_test].tolist() == [0, 1]
    assert data.classes[1] == "Trouser"
    for path in raw.iterdir():
        (tmp_path / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert torchvision_data("FashionMNIST", tmp_path).fingerprint == data.fingerprint


def test_cifar_keeps_its_channels(tmp_path, monkeypatch):
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    (folder := tmp_path / "cifar-100-python").mkdir()
    planes = np.arange(3, dtype=np.uint8).repeat(1024)[None]
    for name in ("train", "test", "meta"):
        (folder / name).write_bytes(pickle.dumps({"data": planes, "fine_labels": [1], "fine_label_names": ["a", "b"]}))
    data = torchvision_data("CIFAR100", tmp_path)
    assert data.inputs[:, :, 5, 7].tolist() == [[0, 1, 2]] * 2 and data.ids == ["train/0", "test/0"]
