"""A person at the keyboard of `cpal label`, who knows each image's class."""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
SEEN_OR_EXPORTED = "#stage[data-seen], #finish:not([hidden]) #download:not([hidden])"
PATIENCE_MS = 120_000


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@contextmanager
def label_command(project: Path, *options: object) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """The running command, and the address that it has printed. It is killed at the end."""
    command = [sys.executable, "-m", "cpal.cli", "label", *map(str, [project, *options]), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, next(found[0] for line in server.stdout or () if (found := re.search(r"http://\S+", line)))
        finally:
            server.kill()


def next_path(page: Page) -> str | None:
    """That of the picture on screen, once a person could have seen it; None when the folder is exported."""
    state = f"document.querySelector('{SEEN_OR_EXPORTED}')"
    found = page.wait_for_function(f"() => {state}?.id", timeout=PATIENCE_MS).json_value()
    return page.inner_text("#caption") if found == "stage" else None


def type_class(page: Page, name: str) -> None:
    """Its name and Enter; or Shift+Enter and a confirmation, if it is not in the list yet."""
    is_known = name in page.locator("#choices .name").all_text_contents()
    page.keyboard.type(name)
    if not is_known:
        page.keyboard.press("Shift+Enter")
        page.wait_for_timeout(300)
    page.keyboard.press("Enter")


def answer(page: Page, truth: Callable[[str], str], most: float = float("inf")) -> list[str]:
    """Until the folder is exported, or so many times. Returns the paths that were asked about."""
    paths: list[str] = []
    while len(paths) < most and (path := next_path(page)):
        type_class(page, truth(path))
        paths.append(path)
    return paths
