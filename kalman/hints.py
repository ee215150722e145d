"""The types of what public calls take, for editors and type checkers. The calls check their arguments themselves."""

import datetime
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict, Union

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from matplotlib.axes import Axes
    from numpy.typing import NDArray

    from .inference.gates import Gate
    from .inference.method import Unscented
    from .observe import Observation

    Panels: TypeAlias = Axes | Sequence[Axes] | NDArray[Any] | None


class _LazyTable(Protocol):
    def collect(self) -> Any: ...


Values: TypeAlias = ArrayLike | Sequence[Any]
"""A number, or an array, list or table of them. Where y is a table, it may be the names of some of its columns."""
Observations: TypeAlias = Values | _LazyTable
Labels: TypeAlias = Values
"""What says which series each row of a long table belongs to."""
Duration: TypeAlias = float | datetime.timedelta | np.timedelta64
Time: TypeAlias = float | datetime.date | np.datetime64
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
MethodLike: TypeAlias = Union[
    Literal["unscented", "cubature", "extended", "iterated", "laplace", "moments"], "Unscented", None
]
Sensors: TypeAlias = Union["Observation", Sequence["Observation"]]
GateLike: TypeAlias = Union[float, "Gate", Sequence[Union[float, "Gate", None]], None]


class RowKeywords(TypedDict, total=False):
    """What may change from row to row."""

    Q: Values | None
    R: Values | None
    H: Values | None
    X: Observations | None
    offset: Values | None
    exposure: Values | None
    trials: Values | None
    scale: Values | None
    context: Any


class SeriesKeywords(RowKeywords, total=False):
    """What any call on a whole series takes."""

    times: Values | None
    u: Observations | None


class VerbKeywords(SeriesKeywords, total=False):
    """What the verbs take."""

    method: MethodLike
    executor: "Executor | None"
