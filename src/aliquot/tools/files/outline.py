"""On which line each value of a document stands. YAML's own nodes take 400 bytes for each."""

from array import array
from collections.abc import Iterator

MERGE = object()  # the key `<<`

SCALAR, NULL, MAPPING, SEQUENCE = range(4)  # the shapes of values


class Outline:
    """A row for each value, in the file's order, so a collection's rows follow its own."""

    def __init__(self) -> None:
        self.keys: list[object] = []  # as they are written. A sequence's entries have None
        self.key_lines = array("I")
        self.lines = array("I")
        self.shapes = bytearray()
        self.sizes = array("I")  # in rows, with its own
        self._entries: dict[int, dict[object, int]] = {}

    def add(self, key: object, key_line: int, line: int, shape: int) -> int:
        self.keys.append(key)
        self.key_lines.append(key_line)
        self.lines.append(line)
        self.shapes.append(shape)
        self.sizes.append(1)
        return len(self.keys) - 1

    def close(self, row: int) -> None:
        """The rows that were added since lie within this one."""
        self.sizes[row] = len(self.keys) - row

    def repeat(self, row: int, key: object, key_line: int) -> None:
        """For an alias."""
        rows, copy = slice(row, row + self.sizes[row]), len(self.keys)
        self.keys += self.keys[rows]
        self.key_lines += self.key_lines[rows]
        self.lines += self.lines[rows]
        self.shapes += self.shapes[rows]
        self.sizes += self.sizes[rows]
        self.keys[copy], self.key_lines[copy] = key, key_line

    def has_nulls(self, row: int) -> bool:
        return self.shapes.find(NULL, row, row + self.sizes[row]) >= 0

    def entries(self, row: int) -> dict[object, int]:
        """The row of each key, or of each index."""
        if row not in self._entries:
            self._entries[row] = dict(
                self._fields(row) if self.shapes[row] == MAPPING else enumerate(self._children(row))
            )
        return self._entries[row]

    def _fields(self, row: int) -> Iterator[tuple[object, int]]:
        """Of two with one key, the later counts."""
        children = list(self._children(row))
        for child in (child for child in children if self.keys[child] is MERGE):
            is_several = self.shapes[child] == SEQUENCE
            for source in reversed([*self._children(child)]) if is_several else [child]:
                yield from self.entries(source).items()
        yield from (
            (self.keys[child], child) for child in children if self.keys[child] is not MERGE
        )

    def _children(self, row: int) -> Iterator[int]:
        child = row + 1
        while child < row + self.sizes[row]:
            yield child
            child += self.sizes[child]
