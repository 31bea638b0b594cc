"""Every public name documents each argument and has an example, which pytest runs as a doctest."""

import inspect
import re
import typing

import pytest
from hydra.utils import get_object

import cpal
from cpal.train import CONFIGS

PACKAGES = ["cpal", "cpal.data", "cpal.learners", "cpal.strategies"]
EXPORTED = [f"{package}.{name}" for package in PACKAGES for name in get_object(package).__all__]
GROUPS = ["data", "features", "learner", "model", "strategy"]
TARGETS = {
    target
    for group in GROUPS
    for config in (CONFIGS / group).rglob("*.yaml")
    for target in re.findall(r"_target_: (cpal\.\S+)", config.read_text(encoding="utf-8"))
}
OTHERS = ["cpal.learners.lenet.Network", "cpal.strategies.head.Head", "cpal.conformal.scores.Score"]
PUBLIC = [name for name in sorted({*EXPORTED, *TARGETS, *OTHERS}) if callable(get_object(name))]
METHODS = [
    f"{name}.{method}"
    for name in EXPORTED
    if inspect.isclass(cls := get_object(name))
    for method in vars(cls)
    if not method.startswith("_") and inspect.isfunction(inspect.unwrap(getattr(cls, method)))
    if not any(hasattr(base, method) for base in cls.__bases__)  # an override is documented where it is declared
]


def undocumented(name):
    target = get_object(name)
    documented = re.findall(r"^    (\w+): ", inspect.getdoc(target) or "", re.MULTILINE)
    return [key for key in inspect.signature(target).parameters if key not in ("self", *documented)]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example_and_documents_each_argument(name):
    assert ">>> " in get_object(name).__doc__
    assert not undocumented(name)


@pytest.mark.parametrize("name", METHODS)
def test_a_public_method_documents_each_argument(name):
    assert get_object(name).__doc__
    assert not undocumented(name)


@pytest.mark.parametrize("name", PUBLIC + METHODS)
def test_an_editor_can_show_every_keyword(name):
    parameters = inspect.signature(get_object(name)).parameters.values()
    open_ended = [each.annotation for each in parameters if each.kind is each.VAR_KEYWORD]
    assert all(typing.get_origin(annotation) is typing.Unpack for annotation in open_ended)


def test_an_editor_knows_every_lazy_name():
    assert sorted(re.findall(r"import (\w+) as \1", inspect.getsource(cpal))) == cpal.__all__
