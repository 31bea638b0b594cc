"""Data sets and image reading."""

from cpal.data.benchmarks import ar, caltech, digits, yaleb
from cpal.data.dataset import Data, from_dataset
from cpal.data.folder import image_folder
from cpal.data.generated import gaussians, generated_faces

__all__ = ["Data", "ar", "caltech", "digits", "from_dataset", "gaussians", "generated_faces", "image_folder", "yaleb"]
