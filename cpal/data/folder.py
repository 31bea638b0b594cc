"""Any folder with one sub-folder for each class."""

from pathlib import Path, PurePosixPath

import torch

from cpal.data.dataset import Data, named_data
from cpal.data.files import matching_paths, read_images
from cpal.data.folder_items import FolderItems, pixels_shape
from cpal.data.images import ImageFormat, Size
from cpal.errors import require
from cpal.items import Items, TensorItems
from cpal.numerics.memory import is_worth_holding

TRAIN_FOLDERS = {"train", "training"}
VALIDATION_FOLDERS = {"val", "valid", "validation"}
TEST_FOLDERS = {"test", "testing"}
IN_A_SUBFOLDER = ".*/.*"


def image_folder(root: str | None, size: Size = 32, grey: bool = False) -> Data:
    """A data set of the images in `root/CLASS/...`, or in `root/train/CLASS/...` and `root/test/CLASS/...`.

    A validation folder is the test split if there is no other, and joins the training items otherwise.
    Images that lie beside the class folders have no class and are left out.

    The inputs are a tensor if that takes at most 256 MB, if the images have at most 64 pixels a side and fit in a
    quarter of the memory, or if they lie in an archive. Otherwise they are `FolderItems`, with the same pixels.

    Args:
        root: the folder, or a zip or tar archive of it.
        size: the side, or (height, width), that the images are resized to.
        grey: one channel in place of three.

    Returns:
        (n, channels, height, width) uint8 images, whose ids are their paths below the root.

    Example:
        >>> import tempfile
        >>> from PIL import Image
        >>> from cpal.store import caching
        >>> with tempfile.TemporaryDirectory() as root, caching(False, 0):  # leave nothing on the disk
        ...     for colour in ("red", "blue"):
        ...         Path(root, colour).mkdir()
        ...         Image.new("RGB", (40, 30), colour).save(Path(root, colour, "1.png"))
        ...     data = image_folder(root, size=8)
        >>> data.classes, data.ids, data.inputs.shape
        (['blue', 'red'], ['blue/1.png', 'red/1.png'], torch.Size([2, 3, 8, 8]))
    """
    require(root, "data.root is not set. Give the folder with one sub-folder for each class, or its archive.")
    items, files, image_format = _open(Path(str(root)).expanduser(), size, grey)
    paths = _without_outer_folders(dict(enumerate(files)))
    nested_paths = {row: path for row, path in paths.items() if len(path.parts) > 2}
    top_folders = {path.parts[0].lower() for path in paths.values()}
    tops_with_subfolders = {path.parts[0].lower() for path in nested_paths.values()}
    # A class may itself be called "train", so a split folder must hold class folders and have a partner.
    has_train_folder = bool(tops_with_subfolders & TRAIN_FOLDERS)
    has_held_out_folder = bool(top_folders & (TEST_FOLDERS | VALIDATION_FOLDERS))
    if has_train_folder and has_held_out_folder:
        others = sorted(top_folders - TRAIN_FOLDERS - VALIDATION_FOLDERS - TEST_FOLDERS)
        require(not others, f"{root} has train and test folders, but also {', '.join(others)}. Move that away.")
        paths = nested_paths
        test_folders = TEST_FOLDERS if tops_with_subfolders & TEST_FOLDERS else VALIDATION_FOLDERS
        is_test = [path.parts[0].lower() in test_folders for path in paths.values()]
        class_names = [path.parts[1] for path in paths.values()]
    else:
        is_test = []
        class_names = [path.parts[0] for path in paths.values()]
    ids = [str(path) for path in paths.values()]
    name = Path(str(root)).expanduser().resolve().name
    kept = items.subset(torch.tensor(list(paths), dtype=torch.long))
    inputs = kept if kept.in_memory is None else kept.in_memory
    return named_data(name, inputs, class_names, ids, is_test, image_format)


def _open(root: Path, size: Size, grey: bool) -> tuple[Items, list[PurePosixPath], ImageFormat]:
    """The images in the root's sub-folders, their paths below it, and the format with their ranges."""
    wanted = ImageFormat.of(size, grey)
    if root.is_dir() and not is_worth_holding(
        len(matching_paths(root, IN_A_SUBFOLDER)), pixels_shape(1, wanted).numel()
    ):
        items = FolderItems(root, size, grey, pattern=IN_A_SUBFOLDER)
        files = [PurePosixPath(path.relative_to(items.root).as_posix()) for path in items.paths]
        return items, files, items.image_format
    images = read_images(root, wanted, IN_A_SUBFOLDER)
    return TensorItems(images.pixels), images.paths, images.image_format


def _without_outer_folders(paths: dict[int, PurePosixPath]) -> dict[int, PurePosixPath]:
    """Strip the single folders that archives put around their content, so that ids match the unpacked folder's."""
    while len({path.parts[0] for path in paths.values()}) == 1:
        inner = {row: PurePosixPath(*path.parts[1:]) for row, path in paths.items() if len(path.parts) > 2}
        if not inner:
            break
        paths = inner
    return paths
