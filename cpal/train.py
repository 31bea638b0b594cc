"""Simulate active learning: `python -m cpal.train [key=value ...]`."""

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
from cpal.experiment.command_line import quote_path, register_folder_names, short_error
from cpal.experiment.settings import Settings, parse_settings

# A wheel carries the configs inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).resolve().parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs" / "train.yaml").exists() else _PACKAGE.parent / "configs"

register_folder_names()


@hydra.main(config_path=str(CONFIGS), config_name="train", version_base="1.3")
def train(config: DictConfig) -> None:
    """One job."""
    folder = Path(HydraConfig.get().runtime.output_dir)
    try:
        _run(parse_settings(OmegaConf.to_container(config, resolve=True)), folder)
    except SystemExit as stop:  # Lightning ends a fit that got SIGTERM with the status of success
        raise SystemExit(stop.code or 128 + signal.SIGTERM) from None
    except (CpalError, OSError) as error:
        if HydraConfig.get().mode is RunMode.MULTIRUN:
            print(f"error: {error}", file=sys.stderr)
            raise  # Hydra runs the other jobs first
        sys.exit(f"error: {error}")
    finally:
        with suppress(OSError):
            folder.rmdir()  # Hydra made it; a refused job leaves it empty


def _run(settings: Settings, folder: Path) -> None:
    # Imported here so that --help and a misspelt key do not wait for torch, nor a refusal for pandas.
    from cpal.data.benchmarks import MissingARError
    from cpal.experiment.plan import make_plan

    job = HydraConfig.get()
    try:
        plan = make_plan(settings, learner_name=job.runtime.choices["learner"])
    except MissingARError as error:
        kept = [each for each in job.overrides.task if not each.startswith(("data=", "data.root="))]
        command = shlex.join(["python", "-m", "cpal.train", *kept, "data=generated_faces"])
        raise InputError(f"{error}\nThe same experiment on generated faces: {command}") from None

    from cpal.experiment.job import run_job
    from cpal.experiment.tracking import check_login

    check_login(settings.wandb)
    run_job(plan, folder)


def main() -> None:
    """Run the command line, and show bad input as a short message."""
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors rather than printing them
    sweeping = not {"-m", "--multirun"}.isdisjoint(sys.argv)
    sys.argv[1:] = [quote_path(argument, sweeping) for argument in sys.argv[1:]]
    try:
        train()
    except (HydraException, MissingConfigException, OmegaConfBaseException) as error:
        sys.exit(f"error: {short_error(error)}")
    except (CpalError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to go on.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
