"""Which item a row of a label file speaks of."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import unquote

from cpal.errors import InputError, require, suggest
from cpal.labelling.image_urls import UrlMatcher
from cpal.labelling.project import Project
from cpal.labelling.rows import Row
from cpal.labelling.state import State
from cpal.writing import unescape

MAX_HINT_CANDIDATES = 1000
"""How many paths are compared with a misspelt one."""
SHOWN_PATH_LENGTH = 300
"""In a Label Studio export, the cell can hold a whole picture."""


class ItemFinder:
    """Finds a row's item by its id, or else by its path."""

    def __init__(self, project: Project, state: State) -> None:
        self.code = state.code
        self.last_item = project.store.last_item()
        image_folders = [project.find_images(), *project.setting("images")]
        self.roots = [canonical_path(str(folder)) + "/" for folder in image_folders]
        self.files = state.files
        self.former_paths = {canonical_path(path): item for path, item in project.store.vacated_paths().items()}
        self.items_with_files = state.paths

    @cached_property
    def items_of_path(self) -> dict[str, set[int]]:
        """On Linux, the paths of two files can differ only in how an accent is encoded."""
        return _grouped((canonical_path(path), item) for path, item in self.files.items())

    @cached_property
    def items_of_caseless_path(self) -> dict[str, set[int]]:
        return _grouped((canonical_path(path).casefold(), item) for path, item in self.files.items())

    def find(self, row: Row) -> int | None:
        """None for a row that is no answer, and names no image of the project."""
        if cpal_id := row.cpal_id:
            return self._by_id(row, *cpal_id)
        if row.is_answer:
            return self._by_path(row)
        return min(self._items_at(row.path), default=None)

    def _by_id(self, row: Row, code: str, item: int) -> int:
        require(code == self.code, f"{row.place} has the id {row.id}, which belongs to another project.")
        require(0 < item <= self.last_item, f"{row.place} has the id {row.id}, which no image has. Restore it.")
        # A path may have passed to another picture since, so only a picture that still has a file is compared.
        path = unescape(row.path)
        if row.is_answer and path and item in self.items_with_files and self.files.get(path) != item:
            items_at_path = self.items_of_path.get(canonical_path(path))
            require(
                not items_at_path or item in items_at_path,
                f"{row.place} has the id of one image and the path of another. Was one column sorted alone? "
                "If the files were renamed instead, delete the path column.",
            )
        return item

    def _by_path(self, row: Row) -> int:
        require(row.path, f"{row.place} has a label, but {row.id!r} is not an id of this project and it has no path.")
        items = self._items_at(row.path)
        shown = row.path[:SHOWN_PATH_LENGTH]
        require(len(items) <= 1, f"{row.place}: {shown} fits several images. Give its path below the image folder.")
        if not items:
            raise InputError(
                f"{row.place}: {shown} is not an image of this project. {self._hint(canonical_path(shown))}"
            )
        [item] = items
        return item

    def _items_at(self, text: str) -> set[int]:
        """Those that a path or a URL can mean."""
        if item := self.files.get(unescape(text)):
            return {item}
        path = canonical_path(unescape(text))
        spellings = [path, canonical_path(text), *(path.removeprefix(root) for root in self.roots)]
        items = self._matching_items(spellings) or self._matching_items([canonical_path(unquote(path))])
        return items or {item for known in self._urls.paths(text) for item in self.items_of_path[known]}

    @cached_property
    def _urls(self) -> UrlMatcher:
        return UrlMatcher(self.items_of_path, self.roots)

    def _matching_items(self, spellings: list[str]) -> set[int]:
        """Those of the first spelling that matches exactly, or else of the first that matches in any letter case."""
        for path in spellings:
            if path in self.items_of_path:
                return self.items_of_path[path]
        for path in spellings:
            if path.casefold() in self.items_of_caseless_path:
                return self.items_of_caseless_path[path.casefold()]
        former = [self.former_paths.get(path) for path in spellings]  # of a file that was moved or converted
        return {item for item in former if item and item in self.items_with_files}

    def _hint(self, path: str) -> str:
        ending = path[-6:]  # the suffix, and the end of the name
        candidates = [known for known in self.items_of_path if known.endswith(ending)]
        hint = suggest(path, candidates[:MAX_HINT_CANDIDATES]) if candidates else ""
        if hint.startswith("Did you mean"):
            return hint
        return "Give its path below the image folder, or run cpal init if it is new."


def _grouped(pairs: Iterable[tuple[str, int]]) -> dict[str, set[int]]:
    groups = defaultdict(set)
    for path, item in pairs:
        groups[path].add(item)
    return dict(groups)


def canonical_path(path: str) -> str:
    """Equal for the spellings of one path on different systems."""
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./")
