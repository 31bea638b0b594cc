"""Which files a Label Studio project's URL of an image can mean."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from unicodedata import normalize
from urllib.parse import unquote

UPLOAD = re.compile(r"(?:.*/data/upload/(?:\d+/)?|/?upload/\d+/)(?P<whole>(?:[0-9a-f]{8}-)?(?P<name>[^/]+))")
"""An uploaded file loses its folder, and gets a random prefix. The number is that of Label Studio's project."""
LOCAL_FILE = re.compile(r".*/data/local-files/?\?d=(?P<path>[^&]*).*")
REMOTE_FILE = re.compile(r"\w+://[^/]*/(?P<path>[^?]*).*")


class UrlMatcher:
    """`paths` lie below the image folder, whose places are `roots`. Each root ends with a slash."""

    def __init__(self, paths: Iterable[str], roots: list[str]) -> None:
        self.roots = roots
        self.paths_of_name: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            self.paths_of_name[_upload_name(path)].append(path)

    def paths(self, url: str) -> list[str]:
        if served := LOCAL_FILE.fullmatch(url) or REMOTE_FILE.fullmatch(url):
            path = _decoded(served["path"])
            namesakes = self.paths_of_name.get(_upload_name(path), [])
            if found := [known for known in namesakes if self._is_same_file(path, known)]:
                return found
        if upload := UPLOAD.fullmatch(_decoded(url)):
            names = dict.fromkeys(_upload_name(upload[part]) for part in ("whole", "name"))
            return [path for name in names for path in self.paths_of_name.get(name, [])]
        return []

    def _is_same_file(self, served: str, known: str) -> bool:
        """A served path starts at some folder above the file, perhaps on another machine.

        A common ending is not enough: test/1.png is not the 1.png of the image folder train.
        """
        served = "/" + served.lstrip("/")
        return any(
            (root + known).endswith(served) or served.endswith(f"/{PurePosixPath(root).name}/{known}")
            for root in self.roots
        )


def _decoded(text: str) -> str:
    return normalize("NFC", unquote(text)).replace("\\", "/")


def _upload_name(path: str) -> str:
    """What Label Studio keeps of a path when the file is uploaded.

    >>> _upload_name("trip/café (1).jpg")
    'café_1.jpg'
    """
    return re.sub(r"[^-\w.]", "", PurePosixPath(path).name.replace(" ", "_"))
