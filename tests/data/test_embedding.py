import pytest
import torch

from cpal.data.embedding import embed_in_chunks


class Doubler:
    batch_size = 3

    def __init__(self):
        self.batches = []

    def embed(self, images):
        self.batches.append(images.flatten().tolist())
        return 2 * images.flatten(1)


def load(number):
    return f"key {number}", None if number < 0 else torch.full((1, 1, 1), number)


def test_chunks_come_in_order_and_no_batch_spans_two():
    encoder = Doubler()
    chunks = list(embed_in_chunks(encoder, range(9), load, chunk_size=4))
    assert [len(chunk) for chunk in chunks] == [4, 4, 1]
    assert [(key, int(row)) for chunk in chunks for key, row in chunk] == [(f"key {i}", 2 * i) for i in range(9)]
    assert sorted(encoder.batches) == [[0, 1, 2], [3], [4, 5, 6], [7], [8]]


def test_a_skipped_image_keeps_its_place():
    encoder = Doubler()
    [chunk] = embed_in_chunks(encoder, [1, -1, 2, -1, -1, -1, 3], load, chunk_size=7)
    assert [None if row is None else int(row) for _, row in chunk] == [2, None, 4, None, None, None, 6]
    assert sorted(encoder.batches) == [[1, 2], [3]]


def test_no_sources_need_no_network():
    assert not list(embed_in_chunks(None, [], load, chunk_size=4))


def test_a_caller_that_fails_gets_its_threads_back():
    threads = torch.get_num_threads()
    with pytest.raises(OSError, match="full"):
        for _ in embed_in_chunks(Doubler(), range(99), load, chunk_size=3):
            raise OSError("The disk is full.")
    assert torch.get_num_threads() == threads
