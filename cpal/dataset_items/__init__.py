"""A torch `Dataset` or a LightningDataModule as items that are read only when they are asked for."""

from cpal.dataset_items.dataset import DatasetItems, is_dataset

__all__ = ["DatasetItems", "is_dataset"]
