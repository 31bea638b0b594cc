import ast
import importlib

import pytest

from cpal import store
from cpal.experiment.sources import source_digest

CODE = '''"""A module."""
class Net:
    """A class."""
    width: int = 2
    """A field."""
    def forward(self, x):
        """A method."""
        return x * 2  # a comment
'''


@pytest.mark.parametrize(
    "old, new, same",
    [
        ("A method.", "Other\nwords.", True),
        ('    """A class."""\n', "", True),
        ("A field.", "", True),
        ("x * 2  # a comment", "(x*2)", True),
        ("x * 2", "x * 2.0", False),
        ("x * 2", "'A method.'", False),
        ("width: int = 2", "width = 2", False),
    ],
)
def test_only_an_edit_that_can_matter_changes_a_digest(old, new, same):
    assert (store.syntax_digest(CODE.replace(old, new).encode()) == store.syntax_digest(CODE.encode())) == same


def test_docstrings_count_in_code_that_reads_them():
    code = f"{CODE}name = Net.__doc__".encode()
    assert store.syntax_digest(code) != store.syntax_digest(code.replace(b"A class", b"Another"))


@pytest.mark.parametrize(
    "file, same",
    [("cli/a.py", True), ("labelling/a.py", True), ("experiment/report/a.py", True), ("experiment/new.py", False)],
)
def test_code_that_only_presents_keeps_the_cache(tmp_path, monkeypatch, file, same):
    monkeypatch.setattr(store, "PACKAGE", tmp_path)
    before = store.code_digest.__wrapped__()
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("x = 1")
    after = store.code_digest.__wrapped__()
    assert (after == before) == same and store.code_digest.__wrapped__() == after
    (tmp_path / file).write_text("x = 1  # one")
    assert store.code_digest.__wrapped__() == after


def test_nothing_that_affects_results_imports_what_is_left_out():
    """But for the two modules that hand finished results on."""
    left_out = tuple(f"cpal.{part.removesuffix('.py').replace('/', '.')}" for part in store.PRESENTATION_CODE)
    assert all((store.PACKAGE / part).exists() for part in store.PRESENTATION_CODE)
    importers = {
        path.name
        for path in filter(store.affects_results, store.PACKAGE.rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".").startswith(left_out)
    }
    assert importers == {"train.py", "job.py"}


def test_a_users_package_counts_with_its_init_and_without_its_comments(tmp_path, monkeypatch):
    package = tmp_path / "exporting"
    package.mkdir()
    (package / "__init__.py").write_text("from .nets import Net")
    (package / "nets.py").write_text(CODE)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    node = {"_target_": "exporting.Net"}
    before = source_digest(node)
    (package / "nets.py").write_text(CODE.replace("A class", "Mine").replace("a comment", "twice"))
    assert source_digest(node) == before
    (package / "__init__.py").write_text("from .nets import Net\nNet.width = 3")
    assert source_digest(node) != before
