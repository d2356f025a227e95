"""A long list of text that takes little more memory than its characters do."""

import itertools
import marshal
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
_BLOCK = 4096
_CHARACTERS_AT_ONCE = 1_000_000


class Packed(Sequence[T]):
    """It is quick to read in order, and slow to read at random.

    As objects, the cells of a million jobs would be several times the size of their file.
    """

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._tail: list[T] = []
        self._blocks: list[bytes] = []
        self._open: tuple[int, list[T]] = (-1, [])
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        self._tail.append(item)
        if len(self._tail) == _BLOCK:
            self._blocks.append(marshal.dumps(self._tail))
            self._tail = []

    def __len__(self) -> int:
        return len(self._blocks) * _BLOCK + len(self._tail)

    def __iter__(self) -> Iterator[T]:
        blocks = itertools.chain(map(marshal.loads, self._blocks), [self._tail])
        return itertools.chain.from_iterable(blocks)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        block, place = divmod(range(len(self))[index], _BLOCK)
        if block == len(self._blocks):
            return self._tail[place]
        if self._open[0] != block:
            self._open = block, marshal.loads(self._blocks[block])
        return self._open[1][place]


def lines_of(text: str) -> Iterator[str]:
    """As `split` gives them, but never all at once."""
    start = 0
    while (end := text.find("\n", start + _CHARACTERS_AT_ONCE)) >= 0:
        yield from text[start:end].split("\n")
        start = end + 1
    yield from text[start:].split("\n")
