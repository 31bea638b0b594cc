"""Start Hydra so that any path works unquoted, and a bad command gets one line.

Hydra has no hook for either, so `run_with_hydra` holds the workarounds that they need.
"""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, ValueType
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, MissingMandatoryValue
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from cpal.errors import InputError
from cpal.experiment.settings import unknown_key

PATH_KEYS = ("data.labels", "hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")
"""These take a path, as does every key that ends in `.root`."""
SWEEP_ARGUMENTS = {"-m", "--multirun", "hydra.mode=MULTIRUN"}
LAUNCHER_EXTRAS = {
    "hydra/launcher/joblib": "joblib",
    "hydra/launcher/ray": "ray",
    "hydra/launcher/ray_aws": "ray",
    "hydra/launcher/submitit_local": "submitit",
    "hydra/launcher/submitit_slurm": "submitit",
}
"""The extra of cpal's that brings each launcher's config."""
FIRST_PYTHON_WITHOUT_RAY = (3, 15)

SETTING_KEY = re.compile(r"\+{0,2}\w[\w.]*")
"""Such as `seed` or `+data.root`; not an option such as `--config-dir`, nor a deletion."""
HYDRA_SYNTAX = re.compile(r"""[\[{'"].*|[a-z_]+\(.*\)""")
"""A value that is meant as a list, a dictionary, a quotation, or a sweep's function such as `range(3)`."""


def run_with_hydra(app: Callable[[], None]) -> None:
    """Call a function that `hydra.main` has decorated. A mistake in the command or a config raises `InputError`."""
    # hydra.main takes its arguments only from sys.argv, and parses them before any callback runs or `hydra.mode` is
    # known. So they are quoted in place, and whether a comma separates a sweep's values is read from them too.
    sweeping = not SWEEP_ARGUMENTS.isdisjoint(sys.argv)
    arguments = [quote_value(argument, sweeping) for argument in sys.argv[1:]]
    sys.argv[1:] = arguments
    # This is Hydra's only switch for raising its errors. Without it, Hydra prints many lines and exits.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    if sys.version_info[:2] == (3, 14):  # whose argparse alone refuses the lazy help text of Hydra 1.3
        argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    try:
        app()
    except (HydraException, OmegaConfBaseException) as error:
        raise one_line_error(error, single_run_arguments=[] if sweeping else arguments) from None


def quote_value(argument: str, sweeping: bool) -> str:
    """Quote the value of `key=value` if Hydra's grammar would refuse or misread it.

    The grammar refuses `~`, `=`, brackets and accents in a bare value. A path is always quoted, since `007` or `a,b`
    would be read as something else. Any other value is quoted only if Hydra cannot read it, and it is no attempt at
    Hydra's own syntax.

    >>> quote_value("data.root=~/Photos (1)", sweeping=False)
    "data.root='~/Photos (1)'"
    >>> quote_value("wandb.group=été,fall", sweeping=True)
    "wandb.group='été','fall'"
    """
    key, _, value = argument.partition("=")
    if not SETTING_KEY.fullmatch(key) or value in ("", "null"):
        return argument
    is_path = key.lstrip("+") in PATH_KEYS or key.endswith(".root")
    if is_path:
        is_quoted = value.startswith(("'", '"')) and _parse(argument) is not None
        if is_quoted:
            return argument
    elif HYDRA_SYNTAX.fullmatch(value) or _parse(argument) is not None:
        return argument

    can_be_swept = sweeping and not key.startswith("hydra.")
    values = value.split(",") if can_be_swept else [value]
    quoted = [QuotedString(each, Quote.single).with_quotes() for each in values]
    return f"{key}={','.join(quoted)}"


def one_line_error(error: Exception, single_run_arguments: Sequence[str] = ()) -> InputError:
    """Say in one line what Hydra or OmegaConf refused, and what to write instead.

    Args:
        error: the exception that one of them raised.
        single_run_arguments: the command line, unless it asks for a sweep.
    """
    if isinstance(error, MissingMandatoryValue):
        return InputError(f"{error.full_key} has no value. Give it one: {error.full_key}=VALUE.")
    if isinstance(error, OverrideParseException):
        return InputError(
            f"Cannot read {error.override!r}. Write key=value, and quote odd text twice: \"key='a (1)'\"."
        )

    lines = [line.strip() for line in str(error).strip().splitlines()]
    if isinstance(error, MissingConfigException):
        if error.missing_cfg_file in LAUNCHER_EXTRAS:
            extra = LAUNCHER_EXTRAS[error.missing_cfg_file]
            if extra == "ray" and sys.version_info >= FIRST_PYTHON_WITHOUT_RAY:
                return InputError(
                    "Ray has no build for Python 3.15 yet. Use +launcher=joblib, or cpal's extra ray on Python 3.14."
                )
            return InputError(f"This launcher needs cpal's extra {extra}: `pip install hydra-{extra}-launcher`.")
        if error.options:
            return InputError(f"{lines[0]}. Choose from: {', '.join(error.options)}.")
    elif isinstance(error, ConfigCompositionException):
        cause = error.__cause__
        if isinstance(cause, ConfigAttributeError | ConfigKeyError) and isinstance(cause.parent_node, DictConfig):
            return unknown_key(str(cause.full_key), [str(key) for key in cause.parent_node])
        for argument in single_run_arguments:
            if _has_bare_comma(argument) and argument in str(error):
                return InputError(f"'{argument}' has a comma. To sweep, add --multirun; for a list, write key=[a,b].")
    return InputError(" ".join(lines[:2]))  # Hydra's other messages give the cause and the remedy first


def _has_bare_comma(argument: str) -> bool:
    override = _parse(argument)
    return override is not None and override.value_type is ValueType.SIMPLE_CHOICE_SWEEP


def _parse(argument: str) -> Override | None:
    """The override as Hydra reads it, or None if it cannot."""
    try:
        return OverridesParser.create().parse_override(argument)
    except HydraException:
        return None
