"""A module gets its own Dataset's items, with the taught labels, and is scored without augmentation."""

from collections import namedtuple

import lightning
import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset
from torchvision.transforms import v2

import cpal
from cpal.data import DatasetItems
from cpal.errors import InputError
from cpal.fields import Fields
from cpal.learners.cnn import Cnn
from cpal.learners.lenet import LeNet
from cpal.learners.recipe import Recipe
from tests.learners.projects import AUGMENT, IMAGES, LABELS, NORMALISE, POINTS, Dicts, PhotoData, Photos, trainer

pytestmark = pytest.mark.filterwarnings("ignore")


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.trained_on = []
        self.scored = []

    def forward(self, x):
        self.scored.append(x)
        return self.layer(x.float().flatten(1)[:, :3])

    def training_step(self, batch):
        self.trained_on.append(batch)
        return self.layer.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


def recorded(items, epochs=1, module=Recorder, **settings):
    """After training on row 5 with the label 2, and scoring all items."""
    learner = cpal.LightningLearner(module, trainer(epochs), batch_size=999, **settings)
    active = cpal.ActiveLearner(items, 3, learner=learner, strategy="margin")
    active.teach([5], [2])
    active.query(1)
    return active.model().module


def are_all_different(tensors):
    return len({tuple(each.flatten().tolist()) for each in tensors}) > len(tensors) / 2


@pytest.mark.parametrize(
    "items, settings",
    [
        (IMAGES, {"train_transform": AUGMENT}),
        (IMAGES, {"train_transform": AUGMENT, "eval_transform": NORMALISE}),
        (TensorDataset(IMAGES, LABELS), {"train_transform": AUGMENT}),
        (Subset(Photos(range(160), AUGMENT), range(160)), {}),
        (DatasetItems(Photos(range(160), lambda x: AUGMENT(x)), unaugmented=Photos(range(160), NORMALISE)), {}),
    ],
    ids=["derived", "given", "dataset", "the dataset's own", "unaugmented"],
)
def test_random_transforms_are_drawn_in_each_epoch_and_never_for_scoring(items, settings):
    module = recorded(items, epochs=6, **settings)
    assert are_all_different([Fields().input_of(batch) for batch in module.trained_on])
    assert torch.equal(module.scored[-1], NORMALISE(IMAGES))


def test_a_function_that_only_augments_is_left_out_for_scoring():
    crop_and_flip = v2.Compose([v2.RandomCrop(8, padding=1), v2.RandomHorizontalFlip()])
    pixels = (255 * IMAGES).byte()
    assert torch.equal(recorded(pixels, train_transform=lambda x: crop_and_flip(x)).scored[-1], pixels / 255)


def test_pillow_images_reach_the_transform_and_a_random_crop_becomes_the_central_one(photos):
    steps = [torchvision.transforms.RandomResizedCrop(10), torchvision.transforms.ToTensor()]
    expected = torchvision.datasets.ImageFolder(photos, v2.Compose([v2.Resize(10), v2.CenterCrop(10), steps[1]]))
    expected = torch.stack([image for image, _ in expected])
    transform = torchvision.transforms.Compose(steps)
    assert torch.equal(recorded(torchvision.datasets.ImageFolder(photos, transform)).scored[-1], expected)
    assert torch.equal(
        recorded(torchvision.datasets.ImageFolder(photos), train_transform=transform).scored[-1], expected
    )


@pytest.mark.parametrize(
    "items, settings, message",
    [
        (Photos(range(9), lambda x: AUGMENT(x)), {}, "unaugmented="),
        (IMAGES, {"train_transform": lambda x: AUGMENT(x)}, "Give an eval_transform"),
        (Photos(range(9), v2.Compose([v2.Identity(), lambda x: AUGMENT(x)])), {}, "unaugmented="),
        (100 + POINTS, {"train_transform": lambda x: x - 100 + torch.rand(4)}, "Give an eval_transform"),
        (TensorDataset(POINTS, torch.arange(160), LABELS), {}, "label_key"),
        ([(x, "cat.png", 0) for x in POINTS], {}, "label_key"),
        (IMAGES, {"eval_transform": AUGMENT}, "eval_transform draws random numbers"),
        (IMAGES, {"train_transform": torchvision.transforms.ToTensor()}, "one item's input, which is a torch.float32"),
        ([{"image": image, "species": 0} for image in IMAGES], {}, "label_key"),
        ([{"image": image, "label": 0, "target": 0} for image in IMAGES], {}, "label_key"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(items, settings, message):
    with pytest.raises(InputError, match=message):
        recorded(items, **settings)


Sample = namedtuple("Sample", "x y")


@pytest.mark.parametrize(
    "item, expected",
    [
        ("x", ("x", 2)),
        (("x",), ("x", 2)),
        (("x", -1, 17), ("x", 2, 17)),
        (("x", "cat", 7), ("x", 2, 7)),
        (Sample("x", 0.0), Sample("x", 2.0)),
        (("x", np.zeros(1, np.float32)), ("x", np.full(1, 2, np.float32))),
        (("x", torch.eye(3)[0]), ("x", torch.eye(3)[2])),
        ((torch.ones(5), torch.ones(5), torch.tensor(0)), ("x", torch.ones(5), torch.tensor(2))),
        ({"id": 4, "Image": "x", "Target": None}, {"id": 4, "Image": "x", "Target": 2}),
    ],
)
def test_a_taught_label_takes_the_place_and_the_form_of_the_datasets_own(item, expected):
    before = repr(item)
    assert (
        repr(Fields().with_values([item], ["x"], torch.tensor([2]), classes=3)) == repr([expected])
        and repr(item) == before
    )


def test_the_datasets_own_labels_reach_no_step():
    class Peeking(Recorder):
        def forward(self, batch):
            self.scored.append(batch["species"])
            return self.layer(batch["x"][:, :3])

    module = recorded(DatasetItems([{"x": x, "species": 1} for x in POINTS], label_key="species"), module=Peeking)
    assert module.trained_on[0]["species"].tolist() == [2] and not module.scored[-1].any()


def test_workers_start_as_the_data_modules_do_and_need_no_pickle_of_it():
    class Local(lightning.LightningDataModule):  # which cannot be pickled
        def train_dataloader(self):
            return DataLoader(TensorDataset(POINTS, LABELS), num_workers=1, multiprocessing_context="spawn")

    module = recorded(Local())
    assert module.trained_on[0][1].tolist() == [2]
    assert module.trainer.train_dataloader.multiprocessing_context.get_start_method() == "spawn"


def test_annotations_may_name_what_only_a_type_checker_imports():
    class Typed(Recorder):
        def __init__(self, num_classes: Count):  # noqa: F821
            super().__init__()

        def forward(self, x: Batch):  # noqa: F821
            return super().forward(x)

    assert recorded(TensorDataset(POINTS, LABELS), module=Typed).scored


def test_a_data_module_keeps_its_batches_workers_and_hooks(tmp_path):
    data = PhotoData(num_workers=1)
    learner = cpal.LightningLearner(Dicts, trainer(3))
    active = cpal.ActiveLearner(data, 3, learner=learner, strategy="badge")
    rows = torch.tensor(list(data.train.rows))
    assert active.items.dataset is data.train
    for _ in range(2):
        ids = active.query(16)
        active.teach(ids, LABELS[rows[ids]])
    module = active.model().module
    loader = module.trainer.train_dataloader
    assert (loader.batch_size, loader.num_workers, len(loader.dataset)) == (8, 1, 32)
    expected = module(-NORMALISE(IMAGES)).softmax(1).double().detach()
    torch.testing.assert_close(torch.tensor(active.predict_proba()), expected[rows])
    for new in (data.test, NORMALISE(IMAGES[120:])):
        torch.testing.assert_close(torch.tensor(active.predict_proba(new)), expected[120:])
    assert (expected.argmax(1) == LABELS).double().mean() > 0.9

    active.predictor().save(tmp_path / "model.pt")
    with pytest.raises(InputError, match="datamodule="):
        cpal.load_model(tmp_path / "model.pt", network=Dicts)
    loaded = cpal.load_model(tmp_path / "model.pt", network=Dicts, datamodule=PhotoData())
    torch.testing.assert_close(loaded.outputs(data.test), expected[120:])


def test_a_data_modules_pool_is_what_its_sampler_draws_and_a_split_that_it_has_stays():
    class Sampled(lightning.LightningDataModule):
        def train_dataloader(self):
            return DataLoader(TensorDataset(POINTS, LABELS), sampler=SubsetRandomSampler([7, 3, 9]))

    assert torch.equal(DatasetItems(Sampled())[:], POINTS[[7, 3, 9]])
    data = PhotoData()
    data.setup("fit")
    train = data.train
    assert DatasetItems(data).dataset is train


def test_texts_of_any_length_go_through_a_data_modules_collate_function(tmp_path):
    def collate(items):
        codes = [torch.tensor([ord(letter) for letter in text]) for text, _ in items]
        tokens = nn.utils.rnn.pad_sequence(codes, batch_first=True)
        return {"tokens": tokens, "mask": tokens > 0, "labels": torch.tensor([label for _, label in items])}

    class Texts(lightning.LightningDataModule):
        def train_dataloader(self):
            return DataLoader([("abc"[i % 3] * (1 + i % 5), -1) for i in range(30)], 4, collate_fn=collate)

    class Bag(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(128, 8)
            self.head = nn.Linear(8, 3)

        def forward(self, tokens, mask=None):
            return {"logits": self.head((self.embed(tokens) * mask[..., None]).sum(1))}

        def training_step(self, batch):
            return nn.functional.cross_entropy(self(batch["tokens"], batch["mask"])["logits"], batch["labels"])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.1)

    learner = cpal.LightningLearner(Bag, trainer(3))
    active = cpal.ActiveLearner(Texts(), 3, learner=learner, strategy="cpal_lr")
    for _ in range(2):
        ids = active.query(6)
        active.teach(ids, ids % 3)
    assert active.predict().tolist() == [0, 1, 2] * 10
    active.save(tmp_path / "active.pt")
    assert cpal.ActiveLearner.load(tmp_path / "active.pt", learner, features=Texts()).labels == active.labels
    with pytest.raises(InputError, match="holds a str"):
        cpal.ActiveLearner(Texts(), 3)


@pytest.mark.parametrize(
    "own", [(255 * IMAGES).byte().permute(0, 2, 3, 1), (9 * IMAGES).long()[:, 0]], ids=["hwc", "int"]
)
def test_a_tensor_to_predict_reaches_the_module_as_its_dataset_would_give_it(own):
    active = cpal.ActiveLearner(TensorDataset(own), 3, learner=cpal.LightningLearner(Recorder, trainer(1)))
    active.teach([0], [1])
    active.predict(own[:9].float() if own.dtype == torch.long else own[:9])
    module = active.model().module
    torch.testing.assert_close(module.scored[-1], own[:9])
    torch.testing.assert_close(module.trained_on[0][0], own[:1])


def test_the_papers_network_draws_a_datasets_random_transforms_in_each_epoch():
    draws = []

    def flip(image):
        draws.append(torch.rand(()) < 0.5)
        return image.flip(2) if draws[-1] else image

    dataset = Photos(range(160), v2.Compose([flip, NORMALISE]))
    active = cpal.ActiveLearner(dataset, 3, learner=Cnn(LeNet(channels=(4,)), Recipe(steps=10, lr=0.02)))
    active.teach(range(20), LABELS[:20])
    draws.clear()
    active.model()
    assert len(draws) >= 10 * 20
    draws.clear()
    assert (active.predict() == LABELS.numpy()).mean() > 0.9 and not draws


class Wrapped(torch.utils.data.Dataset):
    """The usual way to give the parts of a split their own transforms."""

    def __init__(self, inner, transform):
        self.inner = inner
        self.transform = transform

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, row):
        return self.transform(Fields().input_of(self.inner[row])), 0


def data_module(train, validation=None, **loading):
    hooks = {"train_dataloader": lambda self: DataLoader(train, 999, **loading)}
    if validation is not None:
        hooks["val_dataloader"] = lambda self: DataLoader(validation, 999)
    return type("Theirs", (lightning.LightningDataModule,), hooks)()


def test_only_the_random_one_of_nested_transforms_is_replaced():
    inner = Photos(range(160), lambda image: image / 2)
    items = DatasetItems(data_module(Wrapped(inner, lambda x: AUGMENT(x)), Wrapped(inner, NORMALISE)))
    assert torch.equal(items[:], NORMALISE(IMAGES / 2))


def test_each_source_of_a_concatenation_keeps_its_own_normalisation():
    other = v2.Normalize([0.45] * 3, [0.3] * 3)
    sources = Photos(range(80), AUGMENT), Photos(range(80, 160), v2.Compose([v2.RandomVerticalFlip(), other]))
    items = DatasetItems(data_module(torch.utils.data.ConcatDataset(sources), Photos(range(9), NORMALISE)))
    assert torch.equal(items[:], torch.cat([NORMALISE(IMAGES[:80]), other(IMAGES[80:])]))


def test_augmentation_with_a_generator_of_its_own_is_seen():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        transform = v2.Compose([lambda x, rng=rng: x.flip(2) if rng.random() < 0.5 else x, NORMALISE])
        assert torch.equal(DatasetItems(Photos(range(160), transform))[:], NORMALISE(IMAGES))


def test_a_given_unaugmented_dataset_also_serves_beside_a_test_split():
    train, plain = (Photos(range(100), transform) for transform in (lambda x: AUGMENT(x), NORMALISE))
    data = cpal.data.from_dataset(train, Photos(range(100, 160), lambda x: NORMALISE(x)), unaugmented=plain)
    assert torch.equal(data.items[:], NORMALISE(IMAGES))


def test_a_random_collate_function_never_reaches_scoring():
    def mixup(items):
        inputs, labels = torch.utils.data.default_collate(items)
        return inputs.lerp(inputs.roll(1, 0), torch.rand(())), labels

    dataset = TensorDataset(IMAGES, LABELS)
    assert torch.equal(recorded(data_module(dataset, dataset, collate_fn=mixup)).scored[-1], IMAGES)
    with pytest.raises(InputError, match="collate_fn draws random numbers"):
        recorded(data_module(dataset, collate_fn=mixup))


def test_cpals_images_are_pillow_images_for_a_transform_that_makes_tensors(photos):
    transform = torchvision.transforms.Compose([v2.RandomHorizontalFlip(), torchvision.transforms.ToTensor()])
    items = cpal.data.FolderItems(photos, 8)
    assert torch.equal(recorded(items, train_transform=transform).scored[-1], items[:] / 255)


def test_new_items_reach_the_module_in_the_form_that_it_was_trained_on(photos):
    def last_scored(items, new, **settings):
        active = cpal.ActiveLearner(items, 3, learner=cpal.LightningLearner(Recorder, trainer(1), **settings))
        active.teach([0], [1])
        active.predict(new)
        return active.model().module.scored[-1]

    pixels = (255 * IMAGES[:9]).byte()
    assert torch.equal(last_scored(pixels, TensorDataset(pixels.permute(0, 2, 3, 1))), pixels / 255)
    named = DatasetItems([{"x": x, "species": 1} for x in POINTS], label_key="species")
    assert torch.equal(last_scored(named, [{"x": x} for x in POINTS[:9]]), POINTS[:9])
    pictures = torchvision.datasets.ImageFolder(photos)
    expected = torchvision.transforms.functional.to_tensor(pictures[0][0])[None]
    assert torch.equal(last_scored(pictures, [pictures.samples[0][0]]), expected)
    with pytest.raises(InputError, match="takes Pillow images"):
        last_scored(pictures, TensorDataset(expected))
