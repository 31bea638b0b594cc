"""The first directory of a TIFF structure, which TIFF files and EXIF blocks share."""

import struct
from dataclasses import dataclass

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}
"""The `struct` code of each TIFF type that holds integers."""
MAX_ENTRIES = 2**16


@dataclass(frozen=True)
class Directory:
    """A TIFF's tags. Each is parsed only when asked for, so a damaged one does not hide the rest, unlike in Pillow."""

    content: bytes
    byte_order: str
    """The `struct` sign of the byte order."""
    offset_code: str
    """The `struct` code of an offset, which is wider in BigTIFF."""
    start: int
    """Where the directory lies in `content`."""
    entries: dict[int, bytes]
    """The raw entry of each tag."""

    @staticmethod
    def of(content: bytes) -> Directory:
        byte_order = "<" if content.startswith(b"II") else ">"
        is_bigtiff = b"+" in content[2:4]
        offset_code = "Q" if is_bigtiff else "I"
        count_code = "Q" if is_bigtiff else "H"
        width = struct.calcsize(byte_order + offset_code)
        (start,) = struct.unpack_from(byte_order + offset_code, content, width)
        (count,) = struct.unpack_from(byte_order + count_code, content, start)
        first = start + struct.calcsize(byte_order + count_code)
        length = 4 + 2 * width  # an entry's tag and type, its count, and its value or an offset to that
        places = range(first, len(content) - length + 1, length)
        entries: dict[int, bytes] = {}
        for place in places[: min(count, MAX_ENTRIES)]:
            (tag,) = struct.unpack_from(byte_order + "H", content, place)
            entries.setdefault(tag, content[place : place + length])
        return Directory(content, byte_order, offset_code, start, entries)

    def integers(self, tag: int) -> tuple[int, ...]:
        """A tag's values; none if it is missing or damaged."""
        try:
            _, kind, count, offset = struct.unpack(f"{self.byte_order}HH2{self.offset_code}", self.entries[tag])
            values = struct.Struct(f"{self.byte_order}{count}{INTEGER_TYPES[kind]}")
            width = struct.calcsize(self.byte_order + self.offset_code)
            if values.size <= width:  # they lie in the entry itself
                return values.unpack_from(self.entries[tag], 4 + width)
            return values.unpack_from(self.content, offset)
        except KeyError, struct.error:
            return ()

    def integer(self, tag: int, default: int = 0) -> int:
        """A tag's first value."""
        values = self.integers(tag)
        return values[0] if values else default

    def file_with(self, tags: frozenset[int]) -> bytes:
        """The same file with only these tags, and only its first page."""
        kept = [entry for tag, entry in self.entries.items() if tag in tags]
        count_code = "Q" if self.offset_code == "Q" else "H"
        count = struct.pack(self.byte_order + count_code, len(kept))
        no_next_page = struct.pack(self.byte_order + self.offset_code, 0)
        directory = b"".join([count, *kept, no_next_page])
        content = memoryview(self.content)
        return b"".join([content[: self.start], directory, content[self.start + len(directory) :]])
