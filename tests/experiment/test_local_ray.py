"""No Ray is started here; `test_train.py` starts one, with every process watched."""

import os

import pytest
from omegaconf import OmegaConf

from cpal.experiment.local_ray import LocalRay

node = pytest.importorskip("ray._private.node")
tpu = pytest.importorskip("ray._private.accelerators.tpu")


@pytest.fixture(autouse=True)
def restored(monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": os.environ["HOME"], "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"})
    monkeypatch.setattr(node.Node, "start_api_server", pytest.fail)
    monkeypatch.setattr(node.ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(tpu, "_get_tpu_metadata", pytest.fail)


def prepare(**init):
    launcher = {"_target_": "hydra_plugins.hydra_ray_launcher.ray_launcher.RayLauncher", "ray": {"init": init}}
    LocalRay().on_multirun_start(OmegaConf.create({"hydra": {"launcher": launcher}}))


@pytest.mark.parametrize("address", [None, "local"])
def test_a_ray_of_cpals_own_is_confined(address):
    prepare(address=address)
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0" and not node.ray_constants.ENABLE_RAY_CLUSTER
    assert pytest.fail not in (node.Node.start_api_server, tpu._get_tpu_metadata)


def test_a_users_cluster_is_left_as_it_is():
    prepare(address="auto")
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "1" and node.Node.start_api_server is pytest.fail


def test_a_ray_that_cannot_be_confined_is_not_started(monkeypatch):
    with pytest.raises(SystemExit, match="dashboard"):
        prepare(include_dashboard=True)
    monkeypatch.delattr(node.Node, "start_api_server")
    with pytest.raises(SystemExit, match="ray start"):
        prepare()
