"""pyproject.toml declares what the source imports, and the libraries do what cpal counts on."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image
from typer.testing import CliRunner

from cpal.cli import app
from cpal.data import image_folder

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PROJECT = PYPROJECT["project"]
EXTRAS_FOR_USERS = PROJECT["optional-dependencies"].keys() - {"bench", "test", "dev"}
OPTIONAL = [
    *(PROJECT["optional-dependencies"][name] for name in EXTRAS_FOR_USERS),
    PYPROJECT["dependency-groups"]["qpth"],
]
REQUIREMENTS = [Requirement(line) for lines in [PROJECT["dependencies"], *OPTIONAL] for line in lines]


def imported_packages():
    for file in (ROOT / "cpal").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_distribution_is_declared():
    declared = {canonicalize_name(each.name) for each in REQUIREMENTS}
    providers = packages_distributions()
    undeclared = {
        package
        for package in set(imported_packages()) - sys.stdlib_module_names - {"cpal"}
        # An extra that is not installed goes by its package's name.
        if declared.isdisjoint(map(canonicalize_name, providers.get(package, [package])))
    }
    assert not undeclared


def test_every_requirement_has_a_lowest_version():
    assert not [each.name for each in REQUIREMENTS if {">=", "=="}.isdisjoint(s.operator for s in each.specifier)]


@pytest.mark.parametrize("suffix", ["avif", "bmp", "gif", "jpg", "png", "tiff", "webp"])
def test_each_image_format_is_read(tmp_path, suffix):
    for name, colour in {"dark": (20, 40, 60), "light": (240, 200, 160)}.items():
        (tmp_path / name).mkdir()
        Image.new("RGB", (16, 16), colour).save(tmp_path / name / f"image.{suffix}")
    pixels = image_folder(str(tmp_path), size=16, grey=False).inputs[:, :, 8, 8]
    assert pixels.flatten().tolist() == pytest.approx([20, 40, 60, 240, 200, 160], abs=3)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("init --help", 0, "--classes"),
        ("init", 2, "Missing argument 'PROJECT'"),
        ("next project --size 0", 2, "Invalid value for '--size':"),
    ],
)
def test_the_command_line_explains_itself(arguments, code, words):
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code == code
    assert words in result.output
