"""The first directory of a TIFF structure, which TIFF files and EXIF blocks share."""

import struct
from dataclasses import dataclass

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}


@dataclass(frozen=True)
class Directory:
    """Each entry is read only when asked for, so a damaged one costs no other, as it does with Pillow."""

    content: bytes
    order: str
    """The `struct` sign of the byte order."""
    word: str
    """The `struct` code of an offset, which is wider in BigTIFF."""
    start: int
    entries: dict[int, bytes]

    @staticmethod
    def of(content: bytes) -> "Directory":
        order = "<" if content.startswith(b"II") else ">"
        word, counter = ("Q", "Q") if b"+" in content[2:4] else ("I", "H")
        width = struct.calcsize(order + word)
        (start,) = struct.unpack_from(order + word, content, width)
        (count,) = struct.unpack_from(order + counter, content, start)
        first = start + struct.calcsize(order + counter)
        length = 4 + 2 * width
        entries: dict[int, bytes] = {}
        for place in range(first, len(content) - length + 1, length)[: min(count, 2**16)]:
            (tag,) = struct.unpack_from(order + "H", content, place)
            entries.setdefault(tag, content[place : place + length])
        return Directory(content, order, word, start, entries)

    def integers(self, tag: int) -> tuple[int, ...]:
        """Nothing if the tag is missing or damaged."""
        try:
            _, kind, count, offset = struct.unpack(f"{self.order}HH2{self.word}", self.entries[tag])
            values = struct.Struct(f"{self.order}{count}{INTEGER_TYPES[kind]}")
            width = struct.calcsize(self.order + self.word)
            if values.size <= width:
                return values.unpack_from(self.entries[tag], 4 + width)
            return values.unpack_from(self.content, offset)
        except (KeyError, struct.error):
            return ()

    def integer(self, tag: int, default: int = 0) -> int:
        return next(iter(self.integers(tag)), default)

    def file_with(self, tags: frozenset[int]) -> bytes:
        """The same file with only these tags, and only its first page."""
        kept = [entry for tag, entry in self.entries.items() if tag in tags]
        count = struct.pack(self.order + ("Q" if self.word == "Q" else "H"), len(kept))
        directory = b"".join([count, *kept, struct.pack(self.order + self.word, 0)])
        content = memoryview(self.content)
        return b"".join([content[: self.start], directory, content[self.start + len(directory) :]])
