"""Data sets and image reading."""

from cpal.data.arrays import arrays
from cpal.data.benchmarks import ar, caltech, digits, yaleb
from cpal.data.dataset import Data
from cpal.data.folder import image_folder
from cpal.data.folder_items import FolderItems
from cpal.data.generated import gaussians, generated_faces
from cpal.data.torch_data import from_dataset
from cpal.data.vision import torchvision_data
from cpal.dataset_items import DatasetItems

__all__ = [
    "Data",
    "DatasetItems",
    "FolderItems",
    "ar",
    "arrays",
    "caltech",
    "digits",
    "from_dataset",
    "gaussians",
    "generated_faces",
    "image_folder",
    "torchvision_data",
    "yaleb",
]
