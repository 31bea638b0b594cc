"""Any folder with one sub-folder for each class."""

from pathlib import Path, PurePosixPath

from cpal.data.dataset import Data, named_data
from cpal.data.files import read_images
from cpal.data.images import ImageFormat, Size
from cpal.errors import require

TRAIN_FOLDERS = ("train", "training")
VALIDATION_FOLDERS = ("val", "valid", "validation")
TEST_FOLDERS = ("test", "testing")


def image_folder(root: str | None, size: Size = 32, grey: bool = False) -> Data:
    """Images in `root/CLASS/...`, or in `root/train/CLASS/...` and `root/test/CLASS/...`.

    A validation folder is the test split if there is no other, and joins the training items otherwise.
    Images that lie beside the class folders have no class and are left out.
    """
    require(root, "data.root is not set. Give the folder with one sub-folder for each class, or its archive.")
    images = read_images(str(root), ImageFormat.of(size, grey), pattern=".*/.*")
    paths = _without_wrapper(dict(enumerate(images.paths)))
    tops = {path.parts[0].lower() for path in paths.values()}
    nested = {path.parts[0].lower() for path in paths.values() if len(path.parts) > 2}
    is_test: list[bool] = []
    # A class may itself be called "train", so a split folder must hold class folders and have a partner.
    if nested & {*TRAIN_FOLDERS} and tops & {*TEST_FOLDERS, *VALIDATION_FOLDERS}:
        strangers = sorted(tops - {*TRAIN_FOLDERS, *VALIDATION_FOLDERS, *TEST_FOLDERS})
        require(not strangers, f"{root} has train and test folders, but also {', '.join(strangers)}. Move that away.")
        paths = {row: path for row, path in paths.items() if len(path.parts) > 2}
        test_folders = TEST_FOLDERS if nested & {*TEST_FOLDERS} else VALIDATION_FOLDERS
        is_test = [path.parts[0].lower() in test_folders for path in paths.values()]
    class_names = [path.parts[1 if is_test else 0] for path in paths.values()]
    ids = [str(path) for path in paths.values()]
    name = Path(str(root)).expanduser().resolve().name
    return named_data(name, images.pixels[list(paths)], class_names, ids, is_test, images.image_format)


def _without_wrapper(paths: dict[int, PurePosixPath]) -> dict[int, PurePosixPath]:
    """Strip the single folders that archives put around their content, so that ids match the unpacked folder's."""
    while len({path.parts[0] for path in paths.values()}) == 1:
        inner = {row: PurePosixPath(*path.parts[1:]) for row, path in paths.items() if len(path.parts) > 2}
        if not inner:
            break
        paths = inner
    return paths
