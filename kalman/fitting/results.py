"""What `fit` returns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import Array
from ..model.model import Model


class Text(str):
    """Text that shows as itself at a prompt."""

    __repr__ = str.__str__


def element_name(key: str, index: tuple[int, ...]) -> str:
    """Name one element of a parameter, such as "observation.R[1, 0]"."""
    return f"{key}{list(index)}" if index else key


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Maximum-likelihood estimates of a model's unknowns.

    Attributes:
        model: The model, complete.
        params: Each estimate, a float or an array, under a name such as "level.q".
        stderr: Their standard errors. One is infinite if the data do not determine the parameter, and zero for an
            element that was given.
        intervals: The lower and upper ends of their 95% intervals, which respect their bounds.
        loglik: The log-likelihood, as `kalman.loglik` gives it for `model`.
        aic, bic: Lower is better. They maximise over the diffuse states and count them, so units do not matter.
        converged: Whether the estimates are at a maximum, as judged by the slope and the curvature there.
        observations: How many values of y were used.
        diffuse: How many diffuse states the data determined.
        at_bound: The parameters that ended on a bound, such as a variance of zero.
        failures: For each of many series that was left out, the reason.
    """

    model: Model
    params: dict[str, Any]
    stderr: dict[str, Any]
    intervals: dict[str, tuple[Any, Any]]
    loglik: float
    aic: float
    bic: float
    converged: bool
    observations: int
    diffuse: int
    at_bound: tuple[str, ...] = ()
    failures: dict[Any, str] = field(default_factory=dict)

    def _rows(self) -> dict[str, list[float]]:
        rows: dict[str, list[float]] = {}
        for key, value in self.params.items():
            columns = [np.asarray(column) for column in (value, self.stderr[key], *self.intervals[key])]
            rows |= {element_name(key, i): [float(c[i]) for c in columns] for i in np.ndindex(columns[0].shape)}
        return rows

    def to_frame(self) -> Any:
        """Return a DataFrame with a row for each number: its estimate, standard error and 95% interval."""
        import pandas as pd

        return pd.DataFrame.from_dict(self._rows(), orient="index", columns=["estimate", "stderr", "low", "high"])

    def summary(self) -> str:
        """Return the estimates as a table, with whatever needs saying about them."""
        rows = self._rows()
        width = max(map(len, ["parameter", *rows]))
        lines = [
            f"{'Converged' if self.converged else 'NOT CONVERGED'}: {self.observations} observations, "
            f"{self.diffuse} diffuse state{'s' * (self.diffuse != 1)}",
            f"log-likelihood {self.loglik:.4f}   AIC {self.aic:.2f}   BIC {self.bic:.2f}",
            "",
            f"{'parameter':{width}}  {'estimate':>12}  {'std. error':>10}  {'95% interval':>22}",
        ]
        for name, (value, error, low, high) in rows.items():
            note = "at its bound" if name in self.at_bound else "given" if error == 0 else ""
            note = "not determined by the data" if math.isinf(error) else note
            interval = f"{low:.4g} to {high:.4g}"
            lines.append(f"{name:{width}}  {value:12.6g}  {error:10.3g}  {interval:>22}  {note}".rstrip())
        if not self.converged:
            lines += ["", "No maximum was found. The data may be too few or fit exactly, or other starts may help."]
        lines += [f"Series {key!r} was left out: {reason}" for key, reason in self.failures.items()]
        return Text("\n".join(lines))

    def __repr__(self) -> str:
        return str(self.summary())


class Fits(Mapping[Any, Fit]):
    """A fit for each of many series, by key. The attributes are those of a `Fit`, stacked in the order of the series.

    Attributes:
        failures: For each series that could not be fitted, the error. It has no key here, and its figures are NaN.
    """

    def __init__(self, results: dict[Any, Any]) -> None:
        self._results = dict(results)
        self._each = [result if isinstance(result, Fit) else None for result in results.values()]
        self._fits = {key: result for key, result in results.items() if isinstance(result, Fit)}
        self.failures = {key: result for key, result in results.items() if not isinstance(result, Fit)}
        first = next(iter(self._fits.values()))
        self.model = [fit and fit.model for fit in self._each]
        self.converged = np.array([fit is not None and fit.converged for fit in self._each])
        self.loglik, self.aic, self.bic = (self._stack(name) for name in ("loglik", "aic", "bic"))
        self.params = {key: self._stack("params", key) for key in first.params}
        self.stderr = {key: self._stack("stderr", key) for key in first.params}

    def _stack(self, name: str, key: str | None = None) -> Array:
        values = [
            np.nan if f is None else getattr(f, name) if key is None else getattr(f, name)[key] for f in self._each
        ]
        return np.array(np.broadcast_arrays(*values))

    def each(self) -> list[tuple[Any, Any]]:
        """Return the key of every series, in order, with its fit or else its error."""
        return list(self._results.items())

    def __getitem__(self, key: Any) -> Fit:
        if key in self.failures:
            raise KeyError(f"series {key!r} could not be fitted: {self.failures[key]}")
        return self._fits[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def to_frame(self) -> Any:
        """Return a DataFrame with a row for each series that was fitted."""
        import pandas as pd

        rows = [
            {name: row[0] for name, row in fit._rows().items()}
            | {"loglik": fit.loglik, "aic": fit.aic, "converged": fit.converged}
            for fit in self.values()
        ]
        return pd.DataFrame(rows, pd.Index(list(self)))

    def summary(self) -> str:
        """Return the estimates as a table, and the reason for each failure."""
        failures = [f"Series {key!r} failed: {error}" for key, error in self.failures.items()]
        return Text("\n".join([self.to_frame().to_string(max_rows=60), *failures]))

    def __repr__(self) -> str:
        return str(self.summary())
