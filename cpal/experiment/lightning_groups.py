"""Turn the config groups model, trainer, callbacks and logger into the factories that a learner calls for each fit."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from hydra.utils import get_object

from cpal.errors import InputError, require
from cpal.experiment.settings import Settings, TargetConfig
from cpal.experiment.targets import build, checked_config
from cpal.interfaces import parameters_of
from cpal.learners.base import Fit
from cpal.learners.factories import call_asking, module_arguments, required_parameters
from cpal.numerics.devices import CPU, LIGHTNING_PRECISIONS, fast_dtype

TRAINER = "lightning.pytorch.Trainer"
LIMITS = ("max_epochs", "max_steps", "max_time")
DEFAULT_EPOCHS = 20
OWN_GROUPS = ("callbacks", "logger")
LOG_EVERY_N_STEPS = 10
"""Lightning's 50 would leave a first round's short fit with hardly a row."""


@dataclass(frozen=True)
class LightningGroups:
    """Checked configs. Each is empty if it is not set; `callbacks` and `loggers` hold configs by name."""

    model: TargetConfig
    trainer: dict[str, Any]
    callbacks: dict[str, TargetConfig]
    loggers: dict[str, TargetConfig]
    has_wandb: bool
    """Whether a module gets the job's W&B run as a logger. `loggers` are the others."""
    learner: TargetConfig

    @staticmethod
    def of(settings: Settings, learner: TargetConfig) -> LightningGroups:
        for key in OWN_GROUPS:
            require(not settings.trainer.get(key), f"trainer.{key} is a group of its own here. Set {key} in its place.")
        trainer = {key: value for key, value in settings.trainer.items() if value is not None and key not in OWN_GROUPS}
        if trainer:
            checked_config({"_target_": TRAINER} | trainer, "trainer")
        loggers = _by_name(settings.logger, "logger")
        others = {name: node for name, node in loggers.items() if not _is_wandb(name, node)}
        return LightningGroups(
            model=checked_config(settings.model, "model") if settings.model else {},
            trainer=trainer,
            callbacks=_by_name(settings.callbacks, "callbacks"),
            loggers=others,
            has_wandb=len(others) < len(loggers),
            learner=learner,
        )

    @property
    def training_nodes(self) -> list[dict[str, Any]]:
        """Those that are set, and can change a model."""
        return [node for node in (self.model, self.trainer, self.callbacks) if node]

    @property
    def reach_the_learner(self) -> bool:
        """Whether each fit has a Trainer from these groups, and so loggers of its own."""
        return "trainer" in self.learner_arguments()

    def learner_arguments(self) -> dict[str, Any]:
        """The factories for the learner's parameters `module` and `trainer`. No group may go unused."""
        learner = self.learner
        target = get_object(learner["_target_"])
        open_parameters = parameters_of(target).keys() - learner.keys()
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
        return arguments

    def make_module(self, shape: tuple[int, ...], classes: int) -> Any:
        """Configs nested in the model's, such as a network, are built again too."""
        factory = build(self.model | {"_partial_": True}, "model")
        return call_asking(factory, module_arguments(shape, classes), "model", "Add it, as in +model.{}=VALUE.")

    def make_loggers(self, name: str, folder: Path | None, package: str = "lightning.pytorch") -> list[Any]:
        """All but W&B's, for one fit or one curve: `folder` is its own, and ends in its `name`."""
        loggers = []
        for key, node in self.loggers.items():
            node = _below(name, folder, node, "save_dir")
            factory = build(_in_package(node, package) | {"_partial_": True}, f"logger.{key}")
            try:
                loggers.append(call_asking(factory, {}, f"logger.{key}"))
            except ModuleNotFoundError as error:
                raise InputError(f"logger.{key}: {' '.join(str(error).split())}") from None
        return loggers

    def make_trainer(self, fit: Fit, module: Any, device: torch.device) -> Any:
        from cpal.learners.lightning_process import package_of

        package = package_of(module)
        loggers = self.make_loggers(fit.name, fit.log_folder, package)
        if self.has_wandb:
            from cpal.experiment.module_logger import ModuleLogger

            loggers.insert(0, ModuleLogger(fit.journal, str(fit.log_folder)))
        return self._trainer(fit, package, device, loggers, self._module_defaults(module))

    def check(self, device: torch.device) -> None:
        """Raise `InputError` now for what Lightning would refuse in the first fit."""
        from cpal.learners.lightning_process import quiet_lightning

        nothing = torch.empty(0, dtype=torch.long)
        uses_other = "pytorch_lightning." in str([self.trainer, self.callbacks])
        package = "pytorch_lightning" if uses_other else "lightning.pytorch"
        with quiet_lightning():
            self._trainer(Fit(nothing, nothing, seed=0), package, device, [], {})

    def _trainer(
        self, fit: Fit, package: str, device: torch.device, loggers: list[Any], defaults: dict[str, Any]
    ) -> Any:
        from cpal.learners.lightning_process import silent_settings

        kinds = import_module(f"{package}.callbacks")
        callbacks = [self._make_callback(name, fit, package) for name in sorted(self.callbacks)]
        given = _in_package({"_target_": TRAINER} | self.trainer, package)
        arguments = {
            **silent_settings(device, package),
            **({"devices": 1} if "accelerator" in self.trainer else {}),
            "enable_checkpointing": any(isinstance(each, kinds.Checkpoint) for each in callbacks),
            "enable_progress_bar": any(isinstance(each, kinds.ProgressBar) for each in callbacks),
            "log_every_n_steps": None if self.trainer.get("barebones") else LOG_EVERY_N_STEPS,
            "default_root_dir": fit.log_folder,
            "logger": loggers or False,
            "callbacks": callbacks,
            **defaults,
            **build(given | {"_target_": "builtins.dict"}, "trainer"),
        }
        if arguments.get("precision") == "auto":
            dtype = fast_dtype(CPU if arguments["accelerator"] == "cpu" else device)
            arguments["precision"] = LIGHTNING_PRECISIONS[dtype]
        return _with_own_processes(get_object(given["_target_"]), arguments)

    def _make_callback(self, name: str, fit: Fit, package: str) -> Any:
        node = self.callbacks[name]
        if not getattr(get_object(node["_target_"]), "is_temporary", False):
            node = _below(fit.name, fit.log_folder, node, "dirpath", default="checkpoints")
        factory = build(_in_package(node, package) | {"_partial_": True}, f"callbacks.{name}")
        return _checked(factory, {}, f"callbacks.{name}")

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


def _is_wandb(name: str, node: TargetConfig) -> bool:
    """Lightning's logger for W&B would start runs of its own, and go online."""
    if not node["_target_"].endswith(".WandbLogger"):
        return False
    keys = [key for key in node if key != "_target_"]
    require(not keys, f"logger.{name} takes no settings, but has {', '.join(keys)}. Set the keys of wandb instead.")
    return True


def _below(name: str, folder: Path | None, node: TargetConfig, key: str, default: str = "") -> TargetConfig:
    """A folder that the target takes lies below a fit's. An absolute one gets a sub-folder with the fit's name."""
    if folder is None or key not in parameters_of(get_object(node["_target_"])):
        return node
    given = Path(node.get(key) or default).expanduser()
    return node | {key: str(given / name if given.is_absolute() else folder / given)}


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
    trainer = _checked(trainer_class, arguments, "trainer")
    if trainer.world_size > 1 and strategy == "auto":
        trainer = _checked(trainer_class, arguments | {"strategy": "ddp_spawn"}, "trainer")
    restarts_the_job = type(trainer.strategy.launcher).__name__ == "_SubprocessScriptLauncher"
    require(
        trainer.num_nodes == 1 and not restarts_the_job,
        "A job trains on one machine, in processes that it spawns. Set trainer.strategy=ddp, or give your strategy "
        "start_method=spawn. For more, use cpal.ActiveLearner in a script.",
    )
    return trainer


def _checked(make: Any, arguments: dict[str, Any], where: str) -> Any:
    try:
        return make(**arguments)
    except Exception as error:  # Lightning refuses arguments with errors of many types
        raise InputError(f"{where}: {' '.join(str(error).split())}") from None
