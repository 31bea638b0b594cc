import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from matplotlib.figure import Figure

from cpal.experiment.command_line import quote_value
from cpal.experiment.drawing import save_figure

ODD = ["照片.npy", "été", "~/a (1)", "a=b", "it's", "50% #1; R&D!", "C:\\é\\", "🙂"]


def read(argument, sweeping=False):
    return OverridesParser.create().parse_override(quote_value(argument, sweeping))


@pytest.mark.parametrize("key", ["data.root", "data.labels", "+data.train.root", "++hydra.run.dir"])
def test_a_path_arrives_as_it_was_typed(key):
    for path in [*ODD, "007", "true", "a,b", "[2024] trip", "'tis", "copy(1)"]:
        assert read(f"{key}={path}").value() == path
    assert read(f"{key}='é'").value() == "é" and read(f"{key}=null").value() is None


@pytest.mark.parametrize("key", ["features.name", "+learner.network.weights", "wandb.group"])
def test_any_other_setting_takes_odd_text_too(key):
    assert [read(f"{key}={text}").value() for text in ODD] == ODD


def test_hydras_own_forms_keep_their_meaning():
    for argument in ["seed=1", "budgets=[1,2]", "seed=range(3)", "seed=1,2", "~seed", "--config-dir=é", "a=${seed}"]:
        assert quote_value(argument, sweeping=True) == argument
    assert list(read("data.labels=é,b", sweeping=True).sweep_string_iterator()) == ["'é'", "'b'"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["png", "pdf"])
def test_a_figure_shows_each_character_or_its_code(tmp_path, suffix):
    """matplotlib's own font lacks the first character, another of its fonts has it, and none has the last."""
    figure = Figure(figsize=(2, 1))
    title = figure.suptitle("\u210a é $x^$ \U000e01ff")
    save_figure(figure, tmp_path / f"figure.{suffix}")
    assert title.get_text() == "\u210a é $x^$ \\U000e01ff"
