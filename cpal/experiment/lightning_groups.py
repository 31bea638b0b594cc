"""Turn the config groups model, trainer, callbacks and logger into the factories that a learner calls for each fit."""

import inspect
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from hydra.utils import get_object

from cpal.errors import InputError, require
from cpal.experiment.settings import Settings, TargetConfig, WandbSettings
from cpal.experiment.targets import build, checked_config
from cpal.learners.base import Fit
from cpal.learners.factories import call_asking, module_arguments, required_parameters
from cpal.numerics.devices import CPU, LIGHTNING_PRECISIONS, fast_dtype

TRAINER = "lightning.pytorch.Trainer"
LIMITS = ("max_epochs", "max_steps", "max_time")
DEFAULT_EPOCHS = 20
QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 10}


@dataclass(frozen=True)
class LightningGroups:
    """Checked configs. Each is empty if it is not set; `callbacks` and `loggers` hold configs by name."""

    model: TargetConfig
    trainer: dict[str, Any]
    callbacks: dict[str, TargetConfig]
    loggers: dict[str, TargetConfig]
    wandb: WandbSettings

    @staticmethod
    def of(settings: Settings) -> "LightningGroups":
        trainer = {key: value for key, value in settings.trainer.items() if key != "_target_" and value is not None}
        if trainer:
            checked_config({"_target_": TRAINER} | trainer, "trainer")
        return LightningGroups(
            model=checked_config(settings.model, "model") if settings.model else {},
            trainer=trainer,
            callbacks=_by_name(settings.callbacks, "callbacks"),
            loggers=_by_name(settings.logger, "logger"),
            wandb=settings.wandb,
        )

    @property
    def training_nodes(self) -> list[dict[str, Any]]:
        """Those that are set, and can change a model."""
        return [node for node in (self.model, self.trainer, self.callbacks) if node]

    def arguments_of(self, learner: TargetConfig) -> dict[str, Any]:
        """The factories for a learner's parameters `module`, `trainer` and `logger`. No group may go unused."""
        target = get_object(learner["_target_"])
        open_parameters = inspect.signature(target).parameters.keys() - learner.keys()
        required = set(required_parameters(target)) - learner.keys()
        arguments: dict[str, Any] = {}
        if self.model or "module" in required:
            require("module" in open_parameters, "model needs learner=lightning. Add that.")
            require(
                self.model, "model is not set. Choose one, as in model=resnet18, or give model._target_=YOUR.CLASS."
            )
            arguments["module"] = self.make_module
        if self.trainer or self.callbacks or "trainer" in required:
            require("trainer" in open_parameters, "trainer and callbacks are for networks, which this learner lacks.")
            arguments["trainer"] = self.make_trainer
        if self.loggers and "trainer" not in arguments:
            require("logger" in open_parameters, "logger is for networks, which this learner lacks.")
            arguments["logger"] = self.make_loggers
        return arguments

    def make_module(self, shape: tuple[int, ...], classes: int) -> Any:
        """Configs nested in the model's, such as a network, are built again too."""
        factory = build(self.model | {"_partial_": True}, "model")
        return call_asking(factory, module_arguments(shape, classes), "model", "Add it, as in +model.{}=VALUE.")

    def make_loggers(self, fit: Fit, package: str = "lightning.pytorch") -> list[Any]:
        loggers = []
        for name, node in self.loggers.items():
            node = _below(fit.log_folder, node, "save_dir")
            factory = build(_in_package(node, package) | {"_partial_": True}, f"logger.{name}")
            try:
                loggers.append(call_asking(factory, {"fit": fit, "wandb": self.wandb}, f"logger.{name}"))
            except ModuleNotFoundError as error:
                raise InputError(f"logger.{name}: {' '.join(str(error).split())}") from None
        return loggers

    def make_trainer(self, fit: Fit, module: Any, device: torch.device) -> Any:
        package = _package_of(module)
        lightning = import_module(package)
        environments = import_module(f"{package}.plugins.environments")
        callbacks = [self._make_callback(name, fit, package) for name in self.callbacks]
        arguments = {
            **QUIET,
            "accelerator": device.type,
            "devices": [device.index] if device.type == "cuda" and "accelerator" not in self.trainer else 1,
            "enable_checkpointing": any(isinstance(each, lightning.callbacks.Checkpoint) for each in callbacks),
            "default_root_dir": fit.log_folder,
            "logger": self.make_loggers(fit, package) or False,
            "callbacks": callbacks,
            "plugins": [environments.LightningEnvironment()],  # a job is one task, also in Slurm
            **self._module_defaults(module),
        }
        arguments |= build({"_target_": "builtins.dict"} | _in_package(self.trainer, package), "trainer")
        if arguments.get("precision") == "auto":
            arguments["precision"] = LIGHTNING_PRECISIONS[
                fast_dtype(CPU if arguments["accelerator"] == "cpu" else device)
            ]
        return _with_own_processes(lightning.Trainer, arguments)

    def _make_callback(self, name: str, fit: Fit, package: str) -> Any:
        node = self.callbacks[name]
        if not getattr(get_object(node["_target_"]), "is_temporary", False):
            node = _below(fit.log_folder, node, "dirpath", default="checkpoints")
        return build(_in_package(node, package), f"callbacks.{name}")

    def _module_defaults(self, module: Any) -> dict[str, Any]:
        """A limit of the user's replaces the module's, whichever of the three it is."""
        defaults = getattr(module, "trainer_defaults", {"max_epochs": DEFAULT_EPOCHS})
        has_limit = any(limit in self.trainer for limit in LIMITS)
        return {key: value for key, value in defaults.items() if not (has_limit and key in LIMITS)}


def _by_name(group: dict[str, Any], where: str) -> dict[str, TargetConfig]:
    """A group holds one config with a `_target_`, or several by name."""
    nodes = {where: group} if "_target_" in group else group
    for name, node in nodes.items():
        require(isinstance(node, dict), f"{where}.{name} must be a config with a _target_. Choose {where}=NAME first.")
    return {name: checked_config(node, f"{where}.{name}") for name, node in nodes.items()}


def _below(folder: Path | None, node: TargetConfig, key: str, default: str = "") -> TargetConfig:
    """A folder that the target takes lies below the fit's, unless it is given as an absolute path."""
    if folder is None or key not in inspect.signature(get_object(node["_target_"])).parameters:
        return node
    return node | {key: str(folder / Path(node.get(key) or default).expanduser())}


def _package_of(module: Any) -> str:
    """A Trainer takes only modules and callbacks of its own package, and Lightning comes under two names."""
    other = sys.modules.get("pytorch_lightning")
    return "pytorch_lightning" if other and isinstance(module, other.LightningModule) else "lightning.pytorch"


def _in_package(config: Any, package: str) -> Any:
    if not isinstance(config, dict):
        return config
    changed = {key: _in_package(value, package) for key, value in config.items()}
    if changed.get("_target_", "").startswith("lightning.pytorch."):
        changed["_target_"] = package + changed["_target_"].removeprefix("lightning.pytorch")
    return changed


def _with_own_processes(trainer_class: Any, arguments: dict[str, Any]) -> Any:
    """Lightning's "ddp" would start the whole job again in each process. Here they live for one fit alone."""
    strategy = arguments.get("strategy", "auto")
    if isinstance(strategy, str) and strategy.startswith("ddp") and "spawn" not in strategy:
        arguments = arguments | {"strategy": strategy.replace("ddp", "ddp_spawn", 1)}
    trainer = _checked_trainer(trainer_class, arguments)
    if trainer.world_size > 1 and strategy == "auto":
        trainer = _checked_trainer(trainer_class, arguments | {"strategy": "ddp_spawn"})
    restarts_the_job = type(trainer.strategy.launcher).__name__ == "_SubprocessScriptLauncher"
    require(
        trainer.num_nodes == 1 and not restarts_the_job,
        "A job trains on one machine, in processes that it spawns. Set trainer.strategy=ddp, or give your strategy "
        "start_method=spawn. For more, use cpal.ActiveLearner in a script.",
    )
    return trainer


def _checked_trainer(trainer_class: Any, arguments: dict[str, Any]) -> Any:
    try:
        return trainer_class(**arguments)
    except Exception as error:  # Lightning refuses arguments with errors of many types
        raise InputError(f"trainer: {' '.join(str(error).split())}") from None
