"""scikit-learn's digits, and the paper's three data sets."""

import logging
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import torch
from PIL import Image

from cpal.data.dataset import Data, named_data
from cpal.data.files import read_images
from cpal.data.images import ImageFormat, Size, fit_image
from cpal.errors import InputError, require
from cpal.store import cache_folder

log = logging.getLogger(__name__)

AR_PAGE = "https://www2.ece.ohio-state.edu/~aleix/ARdatabase.html"
YALEB_PAGE = "http://vision.ucsd.edu/~leekc/ExtYaleDatabase/ExtYaleB.html"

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
    """The 1797 handwritten digits that ship with scikit-learn, enlarged from 8 x 8 to fit two convolutions."""
    from sklearn.datasets import load_digits

    wanted, bunch = ImageFormat.of(size, grey=True), load_digits()
    scans = (bunch.images * 255 / 16).round().astype("uint8")
    pixels = torch.stack([fit_image(Image.fromarray(scan), wanted) for scan in scans])
    return named_data("digits", pixels, bunch.target.tolist(), [str(i) for i in range(len(scans))], (), wanted)


def yaleb(root: str | None, size: Size = 32) -> Data:
    """The cropped Extended Yale Face Database B, without its ambient shots."""
    require(root, f"data.root is not set. Give the CroppedYale folder or archive, from {YALEB_PAGE}")
    pattern = r"(.*/)?yaleB\d\d_P00A[+-]\d{3}E[+-]\d\d\.pgm"
    return _read("yaleb", str(root), size, pattern, 2414, lambda path: (f"yaleB{path.name[5:7]}", path.name))


def ar(root: str | None, size: Size = 50) -> Data:
    """The user's own copy of the cropped AR database, M-001-01.bmp to W-050-26.bmp."""
    if not root or not Path(root).expanduser().exists():
        cause = f"{root} does not exist" if root else "data.root is not set"
        raise MissingARError(f"No copy of AR ({cause}). Its owners give it out under a licence: {AR_PAGE}")
    pattern = r"(.*/)?[MW]-\d{3}-\d\d\.bmp"
    return _read("ar", root, size, pattern, 2600, lambda path: (path.name[:5].upper(), path.stem.upper()))


def caltech(root: str | None, size: Size = 32, download: bool = False, grey: bool = True) -> Data:
    """The paper's 30 classes of Caltech101, from the whole data set or from those classes alone."""
    if download:
        root = str(_download_caltech(Path(root).expanduser() if root else cache_folder() / "downloads"))
    require(root, "data.root is not set. Give the Caltech101 folder or archive, or set data.download=true.")
    pattern = rf"(.*/)?({'|'.join(CALTECH_CLASSES)})/image_\d{{4}}\.jpg"
    return _read(
        "caltech", str(root), size, pattern, 2475, lambda path: (path.parent.name, "/".join(path.parts[-2:])), grey
    )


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
    expected: int,
    describe: Callable[[PurePosixPath], tuple[str, str]],
    grey: bool = True,
) -> Data:
    """`describe` gives an image's class and id. The id orders the items, and a second copy of it is dropped."""
    images = read_images(root, ImageFormat.of(size, grey), pattern)
    found = {item: (label, row) for row, (label, item) in enumerate(map(describe, images.paths))}
    ids = sorted(found)
    class_names, rows = zip(*(found[item] for item in ids), strict=True)
    if len(ids) != expected:
        log.warning("%s holds %d images of %s; the paper used %d.", root, len(ids), name, expected)
    return named_data(name, images.pixels[list(rows)], class_names, ids, (), images.image_format)
