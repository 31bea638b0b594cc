"""How a project reads and embeds its images."""

from typing import Any, NamedTuple, get_args

from cpal.data.backbone import Backbone
from cpal.data.images import ImageFormat
from cpal.data.ranges import RangeName
from cpal.errors import require
from cpal.labelling.project import Project


class Embedding(NamedTuple):
    """All that an image's features depend on."""

    weights: str
    """The backbone's fingerprint."""
    size: int
    image_format: ImageFormat


def project_format(project: Project) -> ImageFormat:
    """How the project reads images. One from format 1 cuts deep colour to 8 bits until its next `cpal init`."""
    size = project.setting("image_size")
    ranges: dict[str, Any] = {}
    for name in get_args(RangeName):
        if span := project.setting(name):
            ranges[name] = tuple(span)
    full_depth = bool(project.setting("whole_pictures"))
    return ImageFormat(size, size, grey=False, full_depth=full_depth, **ranges)


def backbone_settings(project: Project) -> Backbone:
    """The project's backbone, whose weights are not loaded yet."""
    whole_picture = bool(project.setting("whole_pictures"))
    return Backbone(project.setting("backbone"), project.setting("image_size"), project.device, whole_picture)


def project_backbone(project: Project) -> Backbone:
    """The same, loaded, and checked to have the weights that made the stored features."""
    backbone = backbone_settings(project)
    require(
        backbone.fingerprint == project.setting("weights"),
        f"The backbone's weights have changed. Embed again: {project.command('init', '--backbone', backbone.name)}",
    )
    return backbone


def embedding_settings(project: Project) -> Embedding:
    with project.transaction(write=False):
        return Embedding(project.setting("weights"), project.setting("image_size"), project_format(project))


def require_embedding_as(project: Project, used: Embedding) -> None:
    """Raise unless the project still embeds in that way. Embedding holds no lock, so another `init` may intervene."""
    require(
        embedding_settings(project) == used,
        "Another cpal init has changed how this project embeds its images. Let it end, and run this command again.",
    )
