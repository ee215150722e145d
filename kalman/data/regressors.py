"""Finding a model's regressors among the labels of `X=`."""

import re
from collections.abc import Iterable
from typing import Any

from ..arrays import Array, floats
from ..model.dynamics import distinct
from ..model.model import Model
from ..model.parameters import original
from ..models import Effects, Regression

_UNNAMED = re.compile(r"(beta)?\d{1,3}(_\d+)?")
"""What a regressor is called if it came as an array, or as a table with no names for its columns."""


def labelled_table(part: Any) -> Any:
    """Return the pandas object that a part's regressors came as, or None."""
    return part.labels["X"] if isinstance(part, Regression) and part.labels else None


def regressor_names(model: Model) -> tuple[list[str], list[str]]:
    """Return the two ways to name the regressors: as the model does, and as the tables that they came from did."""
    names: list[str] = []
    sources: list[str] = []
    for part in map(original, model.dynamics.parts):
        has_names = isinstance(part, Regression) and not isinstance(part, Effects)
        own = part.names if has_names else [f"beta{i}" for i in range(part.regressors)]
        names += own
        sources += map(str, getattr(labelled_table(part), "columns", own))
    return names, sources


def regressor_positions(labels: Iterable[Any], model: Model) -> list[int] | None:
    """Return which of the labels is each regressor, or None if they go by position."""
    given, spellings = [str(label) for label in labels], regressor_names(model)
    if not spellings[0] or given == spellings[0]:
        return None
    for names in map(distinct, spellings):
        if all(given.count(name) == 1 for name in names):
            return [given.index(name) for name in names]
    if given in (spellings[1], [str(i) for i in range(len(given))]):
        return None
    names = distinct(spellings[0])
    others = [position for position, label in enumerate(given) if label not in names]
    unmatched = [name for name in names if given.count(name) != 1]
    if len(others) == len(unmatched) and all(map(_UNNAMED.fullmatch, unmatched)):
        return [others.pop(0) if name in unmatched else given.index(name) for name in names]
    raise ValueError(
        f"X must have one column named as each regressor, {names}, but {unmatched[0]!r} cannot be matched in {given}. "
        "Rename its columns, or pass its .to_numpy() to match by position"
    )


def one_row_of_regressors(X: Any, model: Model) -> Array:
    """Return the `X=` of a stream's step, a pandas Series labelled by the regressors' names, in their order."""
    is_lone = len(X) == 1 == len(regressor_names(model)[0])
    positions = None if is_lone else regressor_positions(X.index, model)
    return floats((X if positions is None else X.iloc[positions]).to_numpy(), "X")
