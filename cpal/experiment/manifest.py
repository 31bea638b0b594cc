"""Read `run.json`, the manifest that says which job a folder belongs to, in each format that cpal has written."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, TypeAdapter

from cpal.errors import InputError, require
from cpal.experiment.settings import (
    LIGHTNING_GROUPS,
    OPERATIONAL,
    PLAIN_SPLIT,
    ConformalSettings,
    SplitSettings,
    TargetConfig,
)
from cpal.experiment.splits import LARGEST_AUTO_POOL, Sizes
from cpal.store import digest

FORMAT = 2
MANIFEST = "run.json"
WITHOUT_TEST_SPLIT = {
    f"cpal.data.{name}" for name in ("ar", "caltech", "digits", "gaussians", "generated_faces", "yaleb")
}
"""The targets of the data sets that have no test split of their own."""

Manifest = dict[str, Any]


class StoredSettings(BaseModel):
    """The settings that cpal reads back."""

    data: TargetConfig
    features: TargetConfig
    learner: TargetConfig
    protocol: str
    budgets: list[int] | str
    trials: int
    seed: int
    split: SplitSettings
    conformal: ConformalSettings


class StoredStrategy(BaseModel):
    name: str
    settings: dict[str, Any]
    code: str | None


class ManifestSchema(BaseModel):
    """What `run.json` must hold. None stands for what is not recorded: by format 1, or not yet."""

    started: AwareDatetime | None = None
    data: str
    learner: str
    study: str
    origin: str
    code: str | None
    strategies: dict[str, StoredStrategy] | None
    device: str
    choices: dict[str, str] = {}
    sizes: Sizes
    classes: int
    settings: StoredSettings
    finished: bool
    token: str
    logged: list[str]
    own_test_split: bool | None
    arms: list[str] | None
    budgets: list[int] | None
    last_lines: dict[str, str]


def read_manifest(folder: Path) -> Manifest:
    """Read and check a folder's manifest, and return it in the current format. The file stays as it is."""
    path = folder / MANIFEST
    require(path.exists(), f"{path} is missing.")
    try:
        manifest = json.loads(path.read_bytes())
        is_newer = manifest["format"] > FORMAT
        if manifest["format"] == 1:
            manifest = _from_format_1(manifest)
        if not is_newer:
            # A path in the settings may hold bytes that are no text, which pydantic would refuse.
            content = json.dumps(manifest, ensure_ascii=False).encode(errors="replace")
            ManifestSchema.model_validate_json(content, strict=True)
    except OSError, ValueError, KeyError, TypeError:
        raise InputError(f"{path} is damaged, or is not cpal's. Restore it, or move its folder away.") from None
    require(not is_newer, f"{path} has format {manifest['format']}, from a newer cpal. Upgrade cpal.")
    return manifest


def same_job(first: Manifest, second: Manifest) -> bool:
    """Whether their settings differ at most in how the job is carried out."""
    return digest(identifying_settings(first["settings"])) == digest(identifying_settings(second["settings"]))


def start_of(manifest: Manifest) -> datetime | None:
    """When the job first started with this data and code. Format 1 does not say."""
    started = manifest.get("started")
    return TypeAdapter(datetime).validate_python(started).astimezone(UTC) if started else None


def split_settings(manifest: Manifest) -> SplitSettings:
    return SplitSettings(**manifest["settings"]["split"])


def title_of(manifest: Manifest) -> str:
    """The job's data and learner, and how its split departs from the plain one."""
    return split_settings(manifest).titled(f"{manifest['data']}, {manifest['learner']}")


def shares_test_items(manifest: Manifest) -> bool:
    """Whether all seeds are tested on the same items; in doubt, they are."""
    if manifest["own_test_split"] is not None:
        return manifest["own_test_split"]
    # Format 1 does not say. An automatic pool below its limit leaves exactly a third for a test set that is drawn.
    sizes = manifest["sizes"]
    pool_was_automatic = manifest["settings"]["split"]["pool"] == "auto" and sizes["pool"] < LARGEST_AUTO_POOL
    test_is_a_third = sizes["test"] == (sizes["pool"] + sizes["test"]) // 3
    test_was_drawn = pool_was_automatic and test_is_a_third
    return not test_was_drawn


def identifying_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that say which job it is, spelt alike for every format."""
    identifying = {key: value for key, value in settings.items() if key not in OPERATIONAL}
    identifying |= {group: settings.get(group, {}) for group in LIGHTNING_GROUPS}
    identifying["data"] = {key: value for key, value in settings["data"].items() if value is not None}
    identifying["learner"] = {key: value for key, value in settings["learner"].items() if key != "cuda_graphs"}
    identifying["learner"].setdefault("warm_start", False)
    return identifying


def _from_format_1(manifest: Manifest) -> Manifest:
    settings = manifest["settings"]
    return manifest | {
        "format": FORMAT,
        "settings": settings | {"device": "auto", "split": settings["split"] | PLAIN_SPLIT},
        "own_test_split": _had_own_test_split(settings),
        "code": None,
        "strategies": None,
        "arms": None,
        "budgets": None,
        "last_lines": {},
    }


def _had_own_test_split(settings: dict[str, Any]) -> bool | None:
    """Infer it from the settings. None for a folder, arrays or a user's function, where only the data could tell."""
    target = settings["data"]["_target_"]
    if target in WITHOUT_TEST_SPLIT or settings["split"]["test"] != "auto":
        return False
    if target == "cpal.data.from_dataset":
        return settings["data"].get("test") is not None
    if target == "cpal.data.torchvision_data":
        return True
    return None
