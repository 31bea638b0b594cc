"""An item's picture for a person, from a file that still holds what `cpal init` saw."""

import hashlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cpal.data.images import ImageFormat, thumbnail
from cpal.errors import require
from cpal.labelling.embedding import project_format
from cpal.labelling.label_studio import BROWSER_TYPES
from cpal.labelling.project import FolderChanged, Project
from cpal.labelling.state import State

LARGEST_SIDE = 16384
"""Of a picture that a browser can be relied on to show."""


@dataclass(frozen=True)
class PictureFile:
    """It can be read without the project, and so in any thread."""

    root: Path
    path: str
    sha256: str
    is_deep: bool
    image_format: ImageFormat
    remedy: str

    def jpeg(self, side: int) -> bytes:
        """Within a square of that side."""
        return thumbnail(self._content(), self.path, side, self.image_format)

    def original(self) -> tuple[bytes, str]:
        """At its own size, with its media type. It is the file itself if a browser shows that as cpal reads it."""
        media_type = BROWSER_TYPES.get(PurePosixPath(self.path).suffix.lower())
        if media_type and not self.is_deep:
            return self._content(), media_type
        return self.jpeg(LARGEST_SIDE), "image/jpeg"

    def _content(self) -> bytes:
        try:
            content = (self.root / self.path).read_bytes()
        except OSError as error:
            raise FolderChanged(f"{self.path} cannot be opened ({error.strerror}). {self.remedy}") from None
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise FolderChanged(f"{self.path} has changed. {self.remedy}")
        return content


def picture_files(project: Project, items: list[int]) -> list[PictureFile]:
    with project.transaction(write=False):
        paths = State.of(project).paths
        require(all(item in paths for item in items), "That is not an image of this project.")
        root = project.images()
        image_format = project_format(project)
        remedy = f"Run: {project.command('init')}"
        files = [(paths[item], *project.store.file_content(paths[item])) for item in items]
    return [PictureFile(root, *file, image_format, remedy) for file in files]
