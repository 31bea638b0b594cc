"""scikit-learn's digits, and the paper's three data sets."""

import logging
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import torch
from PIL import Image

from cpal.data.dataset import Data, named_data
from cpal.data.files import read_images
from cpal.data.images import ImageFormat, Size, resize_image
from cpal.errors import InputError, require
from cpal.store import cache_folder

log = logging.getLogger(__name__)

AR_PAGE = "https://www2.ece.ohio-state.edu/~aleix/ARdatabase.html"
YALEB_PAGE = "http://vision.ucsd.edu/~leekc/ExtYaleDatabase/ExtYaleB.html"
DIGITS_BRIGHTEST = 16

# The paper lists 27 classes. The last three here are inferred: they give its total of 2475 images.
CALTECH_CLASSES = [
    "brain",
    "buddha",
    "butterfly",
    "chandelier",
    "cougar_face",
    "crab",
    "crayfish",
    "dragonfly",
    "ewer",
    "ferry",
    "flamingo",
    "grand_piano",
    "hawksbill",
    "helicopter",
    "ibis",
    "kangaroo",
    "ketch",
    "laptop",
    "llama",
    "lotus",
    "menorah",
    "revolver",
    "scorpion",
    "starfish",
    "sunflower",
    "trilobite",
    "umbrella",
    "dalmatian",
    "electric_guitar",
    "minaret",
]


class MissingARError(InputError):
    """The user has no copy of AR; the generated faces can stand in."""


def digits(size: Size = 14) -> Data:
    """The 1797 grey handwritten digits that ship with scikit-learn.

    Args:
        size: the side, or (height, width), that they are enlarged to from 8 x 8. The default fits two convolutions.

    Example:
        >>> digits().inputs.shape
        torch.Size([1797, 1, 14, 14])
    """
    from sklearn.datasets import load_digits

    image_format = ImageFormat.of(size, grey=True)
    source = load_digits()
    scans = (source.images * 255 / DIGITS_BRIGHTEST).round().astype("uint8")
    pixels = torch.stack([resize_image(Image.fromarray(scan), image_format) for scan in scans])
    ids = [str(row) for row in range(len(scans))]
    return named_data("digits", pixels, source.target.tolist(), ids, image_format=image_format)


def yaleb(root: str | None, size: Size = 32) -> Data:
    """The cropped Extended Yale Face Database B, in grey and without its ambient shots. Each person is a class.

    Args:
        root: your CroppedYale folder, or a zip or tar archive of it.
        size: the side, or (height, width), that the images are resized to.

    Example:
        >>> yaleb("CroppedYale.zip").inputs.shape  # doctest: +SKIP
        torch.Size([2414, 1, 32, 32])
    """
    require(root, f"data.root is not set. Give the CroppedYale folder or archive, from {YALEB_PAGE}")

    def class_and_id(path: PurePosixPath) -> tuple[str, str]:
        person = path.name[5:7]  # the digits after "yaleB"
        return f"yaleB{person}", path.name

    pattern = r"(.*/)?yaleB\d\d_P00A[+-]\d{3}E[+-]\d\d\.pgm"
    return _read("yaleb", str(root), size, pattern, class_and_id, expected_images=2414)


def ar(root: str | None, size: Size = 50) -> Data:
    """The cropped AR face database, in grey. Each person is a class. Its owners give it out under a licence.

    Args:
        root: your folder of M-001-01.bmp to W-050-26.bmp, or a zip or tar archive of it.
        size: the side, or (height, width), that the images are resized to.

    Example:
        >>> ar("AR.zip").inputs.shape  # doctest: +SKIP
        torch.Size([2600, 1, 50, 50])
    """
    if not root or not Path(root).expanduser().exists():
        cause = f"{root} does not exist" if root else "data.root is not set"
        raise MissingARError(f"No copy of AR ({cause}). Its owners give it out under a licence: {AR_PAGE}")

    def class_and_id(path: PurePosixPath) -> tuple[str, str]:
        person = path.name[:5]  # such as "M-001"
        return person.upper(), path.stem.upper()

    pattern = r"(.*/)?[MW]-\d{3}-\d\d\.bmp"
    return _read("ar", root, size, pattern, class_and_id, expected_images=2600)


def caltech(root: str | None, size: Size = 32, download: bool = False, grey: bool = True) -> Data:
    """The paper's 30 classes of Caltech101.

    Args:
        root: a folder or an archive of the whole data set, or of those classes alone. With `download`,
            the folder to download into; None is cpal's folder in the user's cache.
        size: the side, or (height, width), that the images are resized to.
        download: fetch the data set with torchvision, unless it is there already.
        grey: one channel in place of three.

    Example:
        >>> caltech(None, download=True).inputs.shape  # doctest: +SKIP
        torch.Size([2475, 1, 32, 32])
    """
    if download:
        folder = Path(root).expanduser() if root else cache_folder() / "downloads"
        root = str(_download_caltech(folder))
    require(root, "data.root is not set. Give the Caltech101 folder or archive, or set data.download=true.")

    def class_and_id(path: PurePosixPath) -> tuple[str, str]:
        return path.parent.name, f"{path.parent.name}/{path.name}"

    pattern = rf"(.*/)?({'|'.join(CALTECH_CLASSES)})/image_\d{{4}}\.jpg"
    return _read("caltech", str(root), size, pattern, class_and_id, expected_images=2475, grey=grey)


def _download_caltech(folder: Path) -> Path:
    from torchvision.datasets import Caltech101

    try:
        return Path(Caltech101(folder, download=True).root)
    except (OSError, RuntimeError) as error:
        raise InputError(f"Caltech101 could not be downloaded ({error}). Give its archive as data.root.") from None


def _read(
    name: str,
    root: str,
    size: Size,
    pattern: str,
    class_and_id: Callable[[PurePosixPath], tuple[str, str]],
    expected_images: int,
    grey: bool = True,
) -> Data:
    """The images whose paths match `pattern`, sorted by id. Of several files with one id, only one is kept."""
    images = read_images(root, ImageFormat.of(size, grey), pattern)
    class_of_id = {}
    row_of_id = {}
    for row, path in enumerate(images.paths):
        class_name, image_id = class_and_id(path)
        class_of_id[image_id] = class_name
        row_of_id[image_id] = row
    ids = sorted(row_of_id)
    if len(ids) != expected_images:
        log.warning("%s holds %d images of %s; the paper used %d.", root, len(ids), name, expected_images)
    rows = [row_of_id[image_id] for image_id in ids]
    class_names = [class_of_id[image_id] for image_id in ids]
    return named_data(name, images.pixels[rows], class_names, ids, image_format=images.image_format)
