import pytest

from cpal.errors import InputError
from tests import pretend


def session(desk, *device):
    """Every command that computes."""
    desk.paint(desk.images / "red_new.png", "red", 999)
    desk.paint(desk.root / "new" / "blue_0.png", "blue", 998)
    desk("init", *device)
    for command in ("next", "next", "audit"):
        desk(command, "--size", 12 if command == "next" else 99, *device)
        desk.answer()
    desk("predict", desk.root / "new", desk.root / "new.csv", *device)
    assert [row["label"] for row in desk.read(desk.root / "new.csv")] == ["blue"]
    assert all(row["suggestions"] or row["label"] for row in desk.export(*device)[1])
    rows = desk.export("--max-error", 0.1, *device)[1]
    assert all(row["label"] == desk.truth(row) for row in rows) and len(rows) == 301


def test_the_commands_run_on_any_gpu(desk, gpu):
    session(desk, "--device", gpu)


@pytest.mark.parametrize(
    "machine, setting, used, works",
    [
        ("cuda", [], {"cuda:0"}, (True, True)),
        ("cuda", ["--device", "cuda:1"], {"cuda:1"}, (True, True)),
        ("cuda", ["--device", "cpu"], set(), (False, False)),
        ("mps", [], {"mps:0"}, (True, False)),
    ],
)
def test_one_option_chooses_for_the_backbone_and_the_learner(desk, machine, setting, used, works):
    desk.paint(desk.images / "red_new.png", "red", 999)
    with pretend.machine(machine):
        desk("init", *setting)
        desk("next", "--size", 3, *setting)
    assert {str(device) for device, _ in pretend.state.operations} == used
    assert (bool(pretend.state.count("conv2d")), bool(pretend.state.count("cholesky_inverse"))) == works


def test_the_environment_can_choose_and_a_wrong_name_is_refused(desk, monkeypatch):
    monkeypatch.setenv("CPAL_DEVICE", "cuda:7")
    with pytest.raises(InputError, match="cuda:7, but torch finds"):
        desk("next")
