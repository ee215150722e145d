"""The container that the results for many series share."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from ..arrays import Array
from ..data.dataset import Dataset
from ..lazy import cached_property

Result = TypeVar("Result")


def joined(parts: list[Any], bounds: Any) -> Any:
    """Lay arrays end to end. In place of an exception, put NaN (or False) between its bounds."""
    like = next(part for part in parts if not isinstance(part, Exception))
    blank = False if like.dtype == bool else np.nan
    return np.concatenate(
        [
            np.full((rows, *like.shape[1:]), blank) if isinstance(part, Exception) else part
            for part, rows in zip(parts, np.diff(bounds), strict=True)
        ]
    )


class Collection(Generic[Result]):
    """A result for each of many series, or the error that it failed with. A subclass supplies `_result`.

    Attributes:
        errors: The error of each series that failed, by key.
    """

    def __init__(self, keys: Iterable[Any], errors: Mapping[int, Exception]) -> None:
        """Take the key of every series, in order, and the errors by position."""
        self._keys, self._failed = list(keys), dict(sorted(errors.items()))
        self.errors = {self._keys[position]: error for position, error in self._failed.items()}

    def _result(self, position: int) -> Result:
        """Return the result of a series that succeeded."""
        raise NotImplementedError

    def _at(self, position: int) -> Result:
        if position in self._failed:
            raise self._failed[position]
        return self._result(position)

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self._keys)}

    def _position(self, key: Any) -> int:
        if key not in self._positions:
            raise KeyError(f"there is no series {key!r}. The keys begin {self._keys[:5]}")
        return self._positions[key]

    def __getitem__(self, key: Any) -> Result:
        return self._at(self._position(key))

    def _succeeded(self) -> Iterator[tuple[Any, Result]]:
        return ((key, self._result(i)) for i, key in enumerate(self._keys) if i not in self._failed)

    @property
    def _first(self) -> Result:
        return next(self._succeeded())[1]


class RowCollection(Collection[Result]):
    """Results that have an entry for each row of their series, and are laid out as the series were.

    Attributes:
        keys: What each series is called: its position in an array, or its value of `by`, in order of first appearance.
    """

    def __init__(self, dataset: Dataset, errors: Mapping[int, Exception]) -> None:
        super().__init__(dataset.keys or (), errors)
        self._packed: Any = dataset.items
        self.keys, self._by = self._keys, dataset.by

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Result]:
        return map(self._at, range(len(self)))

    def items(self) -> Iterator[tuple[Any, Result]]:
        """Yield the key and the result of each series that succeeded."""
        return self._succeeded()

    def _position(self, key: Any) -> int:
        if self._by is not None:
            return super()._position(key)
        if isinstance(key, str):
            raise TypeError(f"series in an array go by position, and not by {key!r}. For names, pass by=")
        if not -len(self) <= operator.index(key) < len(self):
            raise IndexError(f"there is no series {key}, because there are {len(self)}")
        return operator.index(key) % len(self)

    def _description(self) -> str:
        """Say what there is, for `repr`."""
        return f"{len(self)} series"

    def __repr__(self) -> str:
        failed = f", {len(self.errors)} failed" if self.errors else ""
        return f"<{type(self).__name__}: {self._description()}{failed}>"

    def _laid_out(self, parts: list[Any]) -> Any:
        """Lay out, as the series were, an array or an error for each series."""
        return self._packed.arranged(joined(parts, self._packed.bounds))

    def _state_frame(self, mean: Array, std: Array, names: list[str], **leading: Array) -> Any:
        """Return one table of all the series: their keys, any leading columns, and the state. All come laid out."""
        from ..data.frames import long_index, state_frame

        index, keys = long_index(self._packed, self._keys, self._by)
        columns = keys | {name: column.ravel() for name, column in leading.items()}
        return state_frame(mean.reshape(-1, len(names)), std.reshape(-1, len(names)), names, index, columns)
