"""A cache bounded by the bytes that it holds, for values as uneven as a network's weights."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class SizedCache(Generic[T]):
    """A cache that drops the least recently used values first."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        with self._lock:
            if key in self._entries:
                return
            self._entries[key] = value, size
            self._free -= size
            while self._free < 0:
                _, (_, dropped) = self._entries.popitem(last=False)
                self._free += dropped
