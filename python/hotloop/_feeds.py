"""Feeds from an iterator, which may reuse its dict and its arrays for the next feed."""

import copy
from collections.abc import Iterable, Iterator

import numpy as np

from hotloop._arrays import as_dict, as_plain_array
from hotloop._core import GpuArray

# No merged call takes more than these, so holding more feeds would gain nothing.
_MOST_FEEDS = 1024
_MOST_BYTES = 32 << 20


def _snapshot(name: object, value: object) -> object:
    if value is None or isinstance(value, list | tuple | int | float):
        return copy.deepcopy(value)
    array = value if type(value) is np.ndarray else as_plain_array(str(name), value, None)
    return array if isinstance(array, GpuArray) else array.copy()


def in_lists(feeds: Iterable[object]) -> Iterator[list[dict[object, object]]]:
    """Yields the feeds a list at a time, each as it was when the iterator gave it.

    GPU tensors are not copied, so a list ends with the first feed that holds one.
    """
    held: list[dict[object, object]] = []
    size = 0
    for feed in feeds:
        held.append({name: _snapshot(name, value) for name, value in as_dict(feed).items()})
        values = held[-1].values()
        size += sum(value.nbytes for value in values if isinstance(value, np.ndarray))
        on_gpu = any(isinstance(value, GpuArray) for value in values)
        if on_gpu or size >= _MOST_BYTES or len(held) == _MOST_FEEDS:
            yield held
            held, size = [], 0
    if held:
        yield held
