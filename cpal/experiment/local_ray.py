"""Keep a Ray that cpal starts from asking any address outside the machine."""

import os
import secrets
import sys
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig


class LocalRay(Callback):
    """A Hydra callback that keeps the Ray launcher's own Ray on this machine. It takes no arguments.

    It runs before the launcher calls `ray.init`. A cluster that the user names is joined as it is, and other launchers
    are left alone.

    Example:
        >>> from omegaconf import OmegaConf
        >>> config = OmegaConf.create({"hydra": {"launcher": {"_target_": "my.Launcher"}}})
        >>> LocalRay().on_multirun_start(config)
    """

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Hydra calls this with the sweep's config, and passes further keywords that are not needed here."""
        launcher = config.hydra.launcher
        if not launcher._target_.endswith(".RayLauncher"):
            return
        # Hydra would show an exception as a warning, and start Ray all the same.
        try:
            address = launcher.ray.init.get("address") or os.environ.get("RAY_ADDRESS")
            if not address or address == "local":
                _confine(wants_dashboard=bool(launcher.ray.init.get("include_dashboard")))
        except Exception as error:
            sys.exit(
                f"error: cpal cannot keep this Ray from asking outside addresses ({error}). "
                "Start one yourself, with `ray start --head`, and set RAY_ADDRESS=auto."
            )


def _confine(wants_dashboard: bool) -> None:
    """Turn off each of Ray's outside requests. Where it has no setting for one, its private function is replaced."""
    if wants_dashboard:
        raise ValueError("its dashboard asks the clouds' metadata addresses")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # On any system this means loopback. Each process would otherwise find its own address by a route to 8.8.8.8.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    if "RAY_AUTH_TOKEN_PATH" not in os.environ and not Path("~/.ray/auth_token").expanduser().exists():
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())  # or Ray would write that file

    from ray._private import node, ray_constants
    from ray._private.accelerators import tpu

    _replace(ray_constants, "ENABLE_RAY_CLUSTER", False)  # read from that variable, if Ray was imported before
    # Even with the dashboard and the statistics off, this process starts, and only asks which cloud it is on.
    _replace(node.Node, "start_api_server", _do_nothing)
    # Google's metadata server is asked about any /dev/accel* that Ray takes for a TPU.
    _replace(tpu, "_get_tpu_metadata", _do_nothing)


def _replace(owner: Any, name: str, value: Any) -> None:
    getattr(owner, name)  # raises if another version of Ray has moved it
    setattr(owner, name, value)


def _do_nothing(*arguments: Any, **keywords: Any) -> None:
    return None
