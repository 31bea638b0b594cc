"""Simulate active learning: `python -m cpal.train [key=value ...]`."""

import io
import math
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cpal.errors import CpalError, InputError
from cpal.experiment.command_line import one_line_error, run_with_hydra
from cpal.experiment.config_groups import require_no_hidden_options
from cpal.experiment.folder_names import job_folder_name, sweep_folder_name
from cpal.experiment.old_cloudpickle import mend_old_cloudpickle
from cpal.experiment.resources import claim_resources, gpus_to_request
from cpal.experiment.settings import FAILURE_FILE, Settings, parse_settings

# A wheel carries the configs inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs" / "train.yaml").exists() else _PACKAGE.parent / "configs"

OmegaConf.register_new_resolver("cpal_job", job_folder_name, replace=True)
OmegaConf.register_new_resolver("cpal_sweep", sweep_folder_name, replace=True)
OmegaConf.register_new_resolver("cpal_gpus", gpus_to_request, replace=True, use_cache=True)
mend_old_cloudpickle()  # on import, since a launcher's workers pickle their results too


def train(config: DictConfig) -> float:
    """Run one job. This is the task function that Hydra calls, once for each job of a sweep.

    Args:
        config: `configs/train.yaml` with the job's overrides.

    Returns:
        The objective for Hydra's sweepers: the main strategy's mean accuracy on the validation items.
    """
    hydra_config = HydraConfig.get()
    folder = Path(hydra_config.runtime.output_dir)
    sweeping = hydra_config.mode is RunMode.MULTIRUN
    try:
        (folder / FAILURE_FILE).unlink(missing_ok=True)
        require_no_hidden_options()
        settings = parse_settings(OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
        return _run(settings, folder, sweeping)
    except Exception as error:
        cause = one_line_error(error) if isinstance(error, OmegaConfBaseException) else error
        is_expected = isinstance(cause, CpalError | OSError)
        if sweeping:
            _record_failure(str(cause) if is_expected else repr(cause), folder)
        elif is_expected:
            sys.exit(f"error: {cause}")
        raise
    finally:
        user_chose_folder = any(override.startswith("hydra.run.dir") for override in hydra_config.overrides.hydra)
        if not user_chose_folder:
            with suppress(OSError):
                folder.rmdir()  # succeeds only if the job was refused, and left the folder that Hydra made empty


def _run(settings: Settings, folder: Path, sweeping: bool) -> float:
    # Imported late, so that --help and a misspelt key do not wait for torch, nor other refusals for pandas.
    from cpal.data.benchmarks import MissingARError
    from cpal.experiment.plan import make_plan
    from cpal.store import caching

    hydra_config = HydraConfig.get()
    job_number = hydra_config.job.num if sweeping else 0
    claim_resources(settings.threads, settings.device, job_number)
    with caching(settings.cache, limit_bytes=settings.cache_gb * 1e9):
        try:
            plan = make_plan(settings, learner_name=hydra_config.runtime.choices["learner"])
        except MissingARError as error:
            raise InputError(f"{error}\nThe same experiment on generated faces: {_on_generated_faces()}") from None
        if settings.prepare:
            print(f"{plan.title} is ready to run without a network.")
            return math.nan

        from cpal.experiment.job import objective, run_job
        from cpal.experiment.wandb_runs import check_wandb

        check_wandb(settings.wandb)
        sweep = Path(hydra_config.sweep.dir) if sweeping else None
        return objective(run_job(plan, folder, sweep))


def _on_generated_faces() -> str:
    """This job's command, with the generated faces in place of its data."""
    overrides = HydraConfig.get().overrides.task
    kept = [override for override in overrides if not override.startswith(("data=", "data.root="))]
    return shlex.join(["python", "-m", "cpal.train", *kept, "data=generated_faces"])


def _record_failure(message: str, folder: Path) -> None:
    """Print why a sweep's job failed, and leave that in its folder for the report.

    Hydra runs the other jobs first, and then raises only the first error.
    """
    line = f"{' '.join(HydraConfig.get().overrides.task)}: {message}"
    print(f"error: {line}", file=sys.stderr)
    with suppress(OSError):
        (folder / FAILURE_FILE).write_text(line, encoding="utf-8", errors="backslashreplace")


def main() -> None:
    """Run the command line, and show bad input as a short message."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show stops no job
    app = hydra.main(config_path=str(CONFIGS), config_name="train", version_base="1.3")(train)
    try:
        run_with_hydra(app)
    except (CpalError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to go on.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)  # the shell's status for Ctrl-C


if __name__ == "__main__":
    # A launcher's workers import `train` by its module's name, which registers the resolvers there too.
    # They could not do so if that name were __main__.
    import cpal.train

    cpal.train.main()
