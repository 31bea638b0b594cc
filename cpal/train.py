"""Simulate active learning: `python -m cpal.train [key=value ...]`."""

import io
import math
import os
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cpal.errors import CpalError, InputError
from cpal.experiment.command_line import FAILURE, quote_text, register_resolvers, short_error
from cpal.experiment.settings import Settings, parse_settings

# A wheel carries the configs inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs" / "train.yaml").exists() else _PACKAGE.parent / "configs"

register_resolvers()


def train(config: DictConfig) -> float:
    """One job. Returns the objective for Hydra's sweepers: accuracy on validation items."""
    job = HydraConfig.get()
    folder, sweeping = Path(job.runtime.output_dir), job.mode is RunMode.MULTIRUN
    try:
        (folder / FAILURE).unlink(missing_ok=True)
        return _run(
            parse_settings(OmegaConf.to_container(config, resolve=True, throw_on_missing=True)), folder, sweeping
        )
    except Exception as error:
        cause = short_error(error) if isinstance(error, OmegaConfBaseException) else error
        expected = isinstance(cause, CpalError | OSError)
        if sweeping:  # Hydra runs the other jobs first, and then raises only one error
            line = f"{' '.join(job.overrides.task)}: {cause if expected else repr(cause)}"
            print(f"error: {line}", file=sys.stderr)
            with suppress(OSError):
                (folder / FAILURE).write_text(line, encoding="utf-8", errors="backslashreplace")
        elif expected:
            sys.exit(f"error: {cause}")
        raise
    finally:
        if not any(each.startswith("hydra.run.dir") for each in job.overrides.hydra):
            with suppress(OSError):
                folder.rmdir()  # Hydra made it; a refused job leaves it empty


def _run(settings: Settings, folder: Path, sweeping: bool) -> float:
    # Imported late, so that --help and a misspelt key do not wait for torch, nor other refusals for pandas.
    from cpal.data.benchmarks import MissingARError
    from cpal.experiment.plan import make_plan
    from cpal.experiment.resources import claim_resources
    from cpal.store import caching

    job = HydraConfig.get()
    claim_resources(settings.threads, settings.device, job.job.num if sweeping else 0)
    with caching(settings.cache, settings.cache_gb * 1e9):
        try:
            plan = make_plan(settings, learner_name=job.runtime.choices["learner"])
        except MissingARError as error:
            kept = [each for each in job.overrides.task if not each.startswith(("data=", "data.root="))]
            command = shlex.join(["python", "-m", "cpal.train", *kept, "data=generated_faces"])
            raise InputError(f"{error}\nThe same experiment on generated faces: {command}") from None
        if settings.prepare:
            print(f"{plan.title} is ready to run without a network.")
            return math.nan

        from cpal.experiment.job import objective, run_job
        from cpal.experiment.tracking import check_wandb

        check_wandb(settings.wandb)
        return objective(run_job(plan, folder, f"sweep {Path(job.sweep.dir).name}" if sweeping else None))


def main() -> None:
    """Run the command line, and show bad input as a short message."""
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors rather than printing them
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show stops no job
    sweeping = not {"-m", "--multirun"}.isdisjoint(sys.argv)
    sys.argv[1:] = [quote_text(argument, sweeping) for argument in sys.argv[1:]]
    try:
        hydra.main(config_path=str(CONFIGS), config_name="train", version_base="1.3")(train)()
    except (HydraException, MissingConfigException, OmegaConfBaseException) as error:
        sys.exit(f"error: {short_error(error)}")
    except (CpalError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to go on.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    # A launcher's workers find `train` by its module's name, and so register the resolvers too.
    import cpal.train

    cpal.train.main()
