"""Name each section by its data and learner, and by what sets it apart from others of that name."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import PurePath
from typing import Any, NamedTuple

from cpal.data.folder import TEST_FOLDERS, TRAIN_FOLDERS, VALIDATION_FOLDERS
from cpal.experiment.manifest import Manifest, identifying_settings, title_of
from cpal.experiment.report.blocks import Block
from cpal.experiment.report.names import HASH_LENGTH
from cpal.experiment.report.words import ranges
from cpal.store import digest

SPLIT_NAMES = TRAIN_FOLDERS | VALIDATION_FOLDERS | TEST_FOLDERS
LONGEST_VALUE = 32
MOST_NAMED = 2
"""A title has more differences than this only where it needs them."""
SIZE_KEYS = {
    "initial": "split.initial",
    "calibration": "conformal.size",
    "validation": "split.validation",
    "pool": "split.pool",
    "test": "split.test",
}
"""The setting behind each size. The pool and the test items come last, since they take what the others leave."""
HASHES = ["data content or learner code", "origin"]
"""Named only where nothing else tells two setups apart."""
LAST_KEYS = ["device", "cpal code", *HASHES]

Traits = dict[str, str]


class Title(NamedTuple):
    """A section's heading, and all that sets it apart from its namesakes if the heading has only some of that."""

    text: str
    differences: list[str]


def data_name(manifest: Manifest) -> str:
    """Data that is named after a folder or file such as `train` gets the folder above too."""
    name = manifest["data"]
    root = PurePath(str(manifest["settings"]["data"].get("root")))
    if name.lower() not in SPLIT_NAMES or name != root.stem:
        return name
    return f"{root.parent.name or '.'}/{root.name}"


def name_of(manifest: Manifest) -> str:
    """The job's data and learner, as a heading."""
    return title_of(manifest | {"data": data_name(manifest)})


def setup_titles(manifests: list[Manifest]) -> list[Title]:
    """A different title for each setup, from one manifest of each."""
    names = [name_of(manifest) for manifest in manifests]
    titles: dict[int, Title] = {}
    for name in set(names):
        places = [place for place, other in enumerate(names) if other == name]
        titles.update(zip(places, _namesakes_titles(name, [_traits(manifests[i]) for i in places]), strict=True))
    return [titles[place] for place in range(len(manifests))]


def _namesakes_titles(name: str, namesakes: list[Traits]) -> Iterator[Title]:
    """What most of them share goes without saying."""
    differences = [list(_differences(own, namesakes)) for own in namesakes]
    counts = Counter(chain(*differences))
    unusual = [[each for each in own if 2 * counts[each] <= len(namesakes)] for own in differences]
    for place, own in enumerate(unusual):
        named = _enough_of(own, unusual[:place] + unusual[place + 1 :])
        more = [f"and {len(own) - len(named)} more"] if named != own else []
        yield Title(", ".join([name, *named, *more]), differences[place] if named != differences[place] else [])


def _enough_of(own: list[str], others: list[list[str]]) -> list[str]:
    """Its first few differences, and each further one that parts it from a namesake. A single last one is kept too."""
    named = own[:MOST_NAMED]
    for each in own[MOST_NAMED:]:
        if any(set(named) <= set(other) and each not in other for other in others):
            named.append(each)
    return own if len(own) == len(named) + 1 else named


def block_title(setup_title: Title, block: Block, blocks: list[Block]) -> Title:
    """With its seeds and its budgets, if the setup's other blocks differ in them."""
    parts = [setup_title.text]
    if any(other.seeds != block.seeds for other in blocks):
        noun = "seeds" if len(block.seeds) > 1 else "seed"
        parts.append(f"{noun} {_shortened(ranges(block.seeds))}")
    if any(other.budgets != block.budgets for other in blocks):
        parts.append(f"budgets={_shortened(_text(sorted(block.budgets)))}")
    return setup_title._replace(text=", ".join(parts))


def _differences(own: Traits, namesakes: list[Traits]) -> Iterator[str]:
    """Each trait in which it differs from a namesake, unless that follows from another difference."""
    keys = sorted(dict.fromkeys(key for traits in namesakes for key in traits), key=_priority)
    for key in keys:
        causes = _causes(key, keys)
        values = {other.get(key, "none") for other in namesakes if all(other.get(k) == own.get(k) for k in causes)}
        if len(values) > 1:
            yield f"{key}={_shortened(_distinct_tail(own.get(key, 'none'), list(values)))}"


def _causes(key: str, keys: list[str]) -> list[str]:
    """The keys whose change would change this one too: the kind of thing that it is a setting of, say."""
    earlier = keys[: keys.index(key)]
    if key in HASHES:
        return earlier
    if key in ("split.pool", "split.test"):
        return [other for other in earlier if other in SIZE_KEYS.values() or other.startswith("data.")]
    return ["protocol"] if key == "budgets" else [other for other in keys if key.startswith(f"{other}.")]


def _priority(key: str) -> int:
    """A kind of thing comes before its settings, and a cause before its effects."""
    effects = [*SIZE_KEYS.values(), "budgets", *LAST_KEYS]
    if key in effects:
        return 2 + effects.index(key)
    return int("." in key)


def _traits(manifest: Manifest) -> Traits:
    """All in which two setups can differ, by dotted key."""
    settings = identifying_settings(manifest["settings"])
    nested = {
        key: settings[key] for key in ("protocol", "data", "features", "learner", "model", "trainer", "callbacks")
    }
    conformal = settings["conformal"]
    nested["conformal"] = {key: conformal[key] for key in conformal if key not in ("size", "gammas", "epsilons")}
    traits = dict(_flattened(nested))
    traits |= {key: str(manifest["sizes"][size]) for size, key in SIZE_KEYS.items()}
    if settings["protocol"] == "rounds":
        traits["budgets"] = _text(manifest["budgets"] or settings["budgets"])
    hashes = [manifest["code"] or "0.1.0", manifest["study"], manifest["origin"]]  # format 1 has no hash of the code
    last = [manifest["device"], *(text[:HASH_LENGTH] for text in hashes)]
    return traits | dict(zip(LAST_KEYS, last, strict=True))


def _flattened(config: dict[str, Any], path: str = "") -> Iterator[tuple[str, str]]:
    """A `_target_` goes under its parent's key, by the last part of its name."""
    if "_target_" in config:
        yield path, str(config["_target_"]).rpartition(".")[2]
    for name, value in config.items():
        key = f"{path}.{name}" if path else name
        if isinstance(value, dict):
            yield from _flattened(value, key)
        elif name != "_target_":
            yield key, _text(value)


def _text(value: Any) -> str:
    """As it is written in an override."""
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _distinct_tail(value: str, values: list[str]) -> str:
    """As few of a path's last parts as no other value ends in."""
    parts = PurePath(value).parts
    for count in range(1, len(parts)):
        if all(PurePath(other).parts[-count:] != parts[-count:] for other in values if other != value):
            return "/".join(parts[-count:])
    return value


def _shortened(text: str) -> str:
    """A long text keeps its two ends, and gains a hash so that it stays distinct."""
    if len(text) <= LONGEST_VALUE:
        return text
    return f"{text[:12]}...{text[-10:]} ({digest(text)[:4]})"
