"""Name the jobs that a sweep planned and never started, from the config that Hydra leaves in its folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import OmegaConf

from cpal.experiment.manifest import Manifest
from cpal.experiment.report.words import counted

SWEEP_FILE = "multirun.yaml"
MOST_NAMED = 50


def unstarted_jobs(
    root: Path, manifests: dict[Path, Manifest], failures: dict[Path, str]
) -> Iterator[tuple[Path, str]]:
    """The folder of each sweep with such jobs, and a sentence that names them.

    Args:
        root: where to look.
        manifests: of the jobs that started, by folder.
        failures: the overrides and the error of the jobs that failed, by folder. A refused job has no manifest.
    """
    for path in sorted(root.rglob(SWEEP_FILE)):
        sweep = path.parent
        try:
            planned = _planned_jobs(path)
        except Exception:  # YAML, OmegaConf and Hydra each raise their own, and the file may hold anything
            yield sweep, f"its {SWEEP_FILE} cannot be read, so jobs that never started are not named"
            continue
        started = [manifest for folder, manifest in manifests.items() if folder.is_relative_to(sweep)]
        errors = [text for folder, text in failures.items() if folder.is_relative_to(sweep)]
        missing = [" ".join(map(_text, job)) for job in planned if not _left_a_trace(job, started, errors)]
        if missing:
            named = "; ".join(missing[:MOST_NAMED]) + ("; ..." if len(missing) > MOST_NAMED else "")
            yield sweep, f"{len(missing)} of {counted(len(planned), 'job')} never started, or left no record: {named}"


def _planned_jobs(path: Path) -> list[list[Override]]:
    """Each job's swept overrides. Empty for another program's sweep, or where only the sweeper knew the jobs."""
    config: Any = OmegaConf.to_container(OmegaConf.load(path), resolve=False)  # runs no code, and no resolver
    sweeper = config["hydra"]["sweeper"]
    if "conformal" not in config or not sweeper["_target_"].endswith(".BasicSweeper"):
        return []
    lines = [f"{key}={value}" for key, value in (sweeper["params"] or {}).items()]
    parser = OverridesParser.create()
    overrides = parser.parse_overrides([*lines, *config["hydra"]["overrides"]["task"]])
    last_of_each_key = {override.get_key_element(): override for override in overrides}
    swept = {key: override for key, override in last_of_each_key.items() if override.is_sweep_override()}
    if not swept or any(override.value_type and "GLOB" in override.value_type.name for override in swept.values()):
        return []  # a glob's options depend on the configs of the day
    jobs: list[list[Override]] = [[]]
    for key, override in swept.items():
        options = parser.parse_overrides([f"{key}={value}" for value in override.sweep_string_iterator()])
        jobs = [[*job, option] for job in jobs for option in options]
    return jobs


def _text(override: Override) -> str:
    return str(override.input_line)


def _left_a_trace(job: list[Override], started: list[Manifest], errors: list[str]) -> bool:
    has_run = any(all(_agrees(manifest, override) for override in job) for manifest in started)
    has_failed = any(all(_is_in_error(error, override) for override in job) for error in errors)
    return has_run or has_failed


def _is_in_error(error: str, override: Override) -> bool:
    """A failure starts with the job's overrides, and a colon."""
    return any(f" {_text(override)}{end}" in f" {error}" for end in (" ", ": "))


def _agrees(manifest: Manifest, override: Override) -> bool:
    """Whether a job may have had that override. Where its manifest cannot tell, it may."""
    key = override.key_or_group
    wanted = override.value()
    if key in manifest.get("choices", {}):
        return manifest["choices"][key] == str(wanted)
    found: Any = manifest["settings"]
    for part in key.split("."):
        if not isinstance(found, dict) or part not in found:
            return True
        found = found[part]
    return isinstance(found, dict) or "${" in str(wanted) or found == wanted
