"""What a person asks of a scan. It is apart from `setup`, which loads torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cpal.labelling.classes import Classes
from cpal.labelling.project import Project


@dataclass(frozen=True)
class ScanOptions:
    images: Path | None = None
    """The image folder; None keeps the project's own."""
    classes: Sequence[str] = ()
    """Names to add."""
    backbone: str | None = None
    """A timm name; None keeps the project's own, or is the default for a new project."""
    image_size: int | None = None
    """The side that the backbone sees; None as for `backbone`."""
    calibrate: int = 0
    """How many items to set aside as a calibration sample."""
    seed: int | None = None
    """For a new project; None draws one."""
    labels_from_folders: bool = False
    """Make a class of each folder in the image folder, and give it to the files at any depth below."""
    needs_classes: bool = True
    """False for a person who names them as they meet them."""

    def are_met_by(self, project: Project) -> bool:
        """Whether it is whole and has all that they ask for, so that a scan would find only changes to the folder."""
        folder = project.find_images()
        classes = Classes.of(project)
        return (
            bool(folder and project.setting("whole_pictures") and project.store.is_embedded())
            and (self.images is None or self.images.expanduser().resolve() == folder)
            and all(map(classes.find_current, self.classes))
            and self.backbone in (None, project.setting("backbone"))
            and self.image_size in (None, project.setting("image_size"))
            and not (self.calibrate or self.labels_from_folders)
        )
