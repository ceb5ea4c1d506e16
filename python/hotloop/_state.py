"""Inputs that carry on from one call to the next, and stay on the device in between."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsIndex

import numpy as np

from hotloop import _core
from hotloop._errors import InputError

_Results = dict[str, Any]


def whole_number(name: str, value: SupportsIndex) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} is {value!r}; use a whole number") from None
    if abs(number) >= 2**63:
        raise InputError(f"{name} is {number}, which is too large")
    return number


class State:
    """Made by `Session.state`. A session may have many, each used by one thread at a time.

    A call that fails leaves the state as it was, unless it had already overwritten some entries.
    Then everything but `reset` raises an InputError.
    """

    def __init__(
        self,
        native: _core.State,
        call: Callable[[_core.State, Mapping[str, Any], str | None], _Results],
    ) -> None:
        self._native = native
        self._call = call

    @property
    def links(self) -> dict[str, str]:
        """For each linked input, the output that it takes in the next call."""
        return self._native.links()

    def run(self, feed: Mapping[str, Any], *, output_device: str | None = None) -> _Results:
        """As `Session.run`, for the inputs and the outputs that are not linked."""
        return self._call(self._native, feed, output_device)

    def get(self, name: str) -> np.ndarray[Any, np.dtype[Any]]:
        """Returns a host copy of a linked input's present value, at its true length."""
        value: np.ndarray[Any, np.dtype[Any]] = self._native.get(name)
        return value

    def truncate(self, n: SupportsIndex) -> None:
        """Keeps the first `n` positions of every growing axis."""
        self._native.truncate(whole_number("n", n))

    def select(self, rows: Iterable[SupportsIndex]) -> None:
        """Keeps or repeats these rows of the batch, as beam search does."""
        self._native.select([whole_number("a row", row) for row in rows])

    def reset(self) -> None:
        """Goes back to the first values."""
        self._native.reset()
