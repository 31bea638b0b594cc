import importlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cpal.errors import InputError
from cpal.experiment.sources import source_digest
from cpal.store import Store, caching, digest, load_record, save_record, user_cache


def test_a_digest_sees_shape_type_and_boundaries():
    zeros = torch.zeros(2, 3)
    parts = [(zeros,), (zeros.T,), (zeros.int(),), (zeros + 1,), (b"ab", b"c"), (b"a", b"bc")]
    assert len({digest(*each) for each in parts}) == len(parts)


def test_parallel_writers_never_show_half_a_record(tmp_path):
    def write_and_read(i):
        Store(tmp_path).put("key", {"values": torch.full((50_000,), i)})
        return len(Store(tmp_path).get("key")["values"].unique())

    with ThreadPoolExecutor(4) as workers:
        assert set(workers.map(write_and_read, range(40))) == {1}
    assert [path.name for path in tmp_path.iterdir()] == ["key.pt"]


def test_a_damaged_record_is_made_again(tmp_path):
    store = Store(tmp_path)
    store.put("key", {"values": torch.zeros(999)})
    os.truncate(tmp_path / "key.pt", 2000)
    assert store.remember("key", lambda: {"values": 1}, "it") == store.get("key") == {"values": 1}


def test_no_damage_goes_unseen(tmp_path):
    path, values = tmp_path / "record.pt", torch.arange(20)
    torch.serialization.set_crc32_options(False)
    try:
        save_record({"values": values, "name": "a"}, path)
    finally:
        torch.serialization.set_crc32_options(True)
    whole, refused = path.read_bytes(), 0
    assert load_record(path)["name"] == "a"
    for place in range(len(whole)):
        for bit in (1, 16):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
            try:
                record = load_record(path)
            except InputError:
                record = None
            refused += record is None
            assert record is None or (torch.equal(record["values"], values) and record["name"] == "a")
    assert refused > len(whole) / 2  # the rest is padding


def test_a_zeroed_block_is_named_or_made_again(tmp_path):
    store = Store(tmp_path)
    store.put("key", {"values": torch.ones(9999)})
    with (tmp_path / "key.pt").open("r+b") as file:
        file.seek(9000)
        file.write(bytes(1024))
    with pytest.raises(InputError, match=r"key\.pt is damaged"):
        load_record(tmp_path / "key.pt")
    assert store.get("key") is None


def test_the_cache_drops_what_was_used_longest_ago():
    with caching(True, limit_bytes=100_000):
        store = user_cache()
        assert store.folder.is_relative_to(os.environ["XDG_CACHE_HOME"])
        for age, name in enumerate(["a.pt", "b.pt", "c.pt", ".killed.partial.pt"]):
            store.put(name.removesuffix(".pt"), {"values": torch.zeros(10_000)})
            os.utime(store.folder / name, (age, age))
        store.get("a")
        store.get("b")
    assert sorted(path.name for path in store.folder.iterdir()) == ["a.pt", "b.pt"]


def test_an_unwritable_cache_stops_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert user_cache().remember("key", lambda: {"value": 1}, "it") == {"value": 1}


def test_editing_a_module_behind_a_target_changes_the_key(tmp_path, monkeypatch):
    package = tmp_path / "own_networks"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "blocks.py").write_text("def forward(x): return x")
    (package / "unrelated.py").write_text("")
    (package / "net.py").write_text("import torch\ndef make():\n    from .blocks import forward")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    node = {"network": {"_target_": "own_networks.net.make"}}
    before = source_digest(node)
    (package / "unrelated.py").write_text("x = 1")
    assert source_digest(node) == before
    (package / "blocks.py").write_text("def forward(x): return 2 * x")
    assert source_digest(node) != before
