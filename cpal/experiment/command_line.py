"""Smooth the edges of Hydra's command line: folder names, paths and error messages."""

import hashlib
import re
import sys

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, MissingMandatoryValue, OmegaConf

from cpal.errors import InputError
from cpal.experiment.settings import OPERATIONAL, unknown_key

FAILURE = "cpal-error.txt"
"""In the folder of a sweep's job that failed: its overrides and its error."""
PATH_KEYS = ("data.labels", "hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")


def register_resolvers() -> None:
    """The `${cpal_...:}` values of the configs."""
    OmegaConf.register_new_resolver("cpal_gpus", _gpus, replace=True, use_cache=True)
    # Folders are named after their settings, not the time, so the same command finds its earlier work.
    OmegaConf.register_new_resolver("cpal_job", _job_name, replace=True)
    OmegaConf.register_new_resolver("cpal_sweep", _sweep_name, replace=True, use_cache=True)


def _gpus(most: int | None = None, device: str = "auto") -> int:
    import torch

    return 0 if device == "cpu" else min(torch.cuda.device_count(), int(most or sys.maxsize))


def _job_name(*, _root_: DictConfig) -> str:
    keys = [str(key) for key in _root_ if key not in ("hydra", *OPERATIONAL)]
    choices = _root_.hydra.runtime.choices
    settings = OmegaConf.to_yaml(OmegaConf.masked_copy(_root_, keys), resolve=True, sort_keys=True)
    return f"{choices.get('data')}-{choices.get('learner')}-{_short_hash(settings)}"


def _sweep_name() -> str:
    ignored = {"hydra", "launcher", *OPERATIONAL}
    overrides = [each for each in sys.argv[1:] if "=" in each and re.split("[=./]", each.lstrip("+"))[0] not in ignored]
    return _short_hash(" ".join(sorted(overrides)))


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def quote_text(argument: str, sweeping: bool) -> str:
    """Hydra's grammar refuses `~`, `=`, brackets and accents in a bare value, and paths and names have them.

    A path is always quoted, since `007` or `a,b` would be read as something else. Any other value is quoted only if
    Hydra cannot read it, and it is no attempt at a list, a dictionary or a sweep's function.

    >>> quote_text("data.root=~/Photos (1)", sweeping=False)
    "data.root='~/Photos (1)'"
    >>> quote_text("wandb.group=été,fall", sweeping=True)
    "wandb.group='été','fall'"
    """
    key, _, value = argument.partition("=")
    if not re.fullmatch(r"\+{0,2}\w[\w.]*", key) or value in ("", "null"):
        return argument
    if key.lstrip("+") in PATH_KEYS or key.endswith(".root"):
        leave = value[0] in "'\"" and _is_readable(argument)
    else:
        leave = bool(re.fullmatch(r"""[\[{'"].*|[a-z_]+\(.*\)""", value)) or _is_readable(argument)
    if leave:
        return argument
    texts = value.split(",") if sweeping and not key.startswith("hydra.") else [value]
    return f"{key}=" + ",".join(QuotedString(text, Quote.single).with_quotes() for text in texts)


def _is_readable(argument: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([argument])
    except HydraException:
        return False
    return True


def short_error(error: Exception) -> InputError:
    """One line for a fault that Hydra or OmegaConf found in the command or the configs."""
    text, cause = str(error), error.__cause__
    if found := re.match(r"Could not override '([^']+)'", text):
        parent = getattr(cause, "parent_node", None)
        if isinstance(parent, DictConfig):
            return unknown_key(getattr(cause, "full_key", None) or found[1], [str(key) for key in parent])
        return InputError(f"{found[1]} is not a config group of this job. To add one, write +{found[1]}=NAME.")
    if found := re.match(r"Ambiguous value for argument ('.*')", text):
        return InputError(f"{found[1]} has a comma. To sweep, add --multirun; for a list, write key=[a,b].")
    if isinstance(error, MissingMandatoryValue):
        return InputError(f"{error.full_key} has no value. Give it one: {error.full_key}=VALUE.")
    if found := re.search(r"Could not find 'hydra/launcher/(joblib|submitit|ray)", text):
        return InputError(f"This launcher needs cpal's extra {found[1]}: `pip install hydra-{found[1]}-launcher`.")
    if options := getattr(error, "options", None):
        return InputError(f"{text.splitlines()[0]}. Choose from: {', '.join(options)}.")
    if override := getattr(error, "override", None):
        return InputError(f"Cannot read {override!r}. Write key=value, and quote odd text twice: \"key='a (1)'\".")
    return InputError(" ".join(line.strip() for line in text.strip().splitlines()[:2]))
