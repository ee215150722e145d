"""What `fit` returns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from ..arrays import Array, whole
from ..hints import Seed
from ..lazy import cached_property
from ..pickling import register_classes
from ..results.collection import Collection
from ..results.text import Text
from .parameterised import element_name
from .profile import Z95

if TYPE_CHECKING:
    from pandas import DataFrame

Fitted = TypeVar("Fitted")
"""A `Model` or a `MultipleModels`."""


def _elements(values: dict[str, Any]) -> dict[str, float]:
    """Return every element of some parameters under its own name."""
    return {element_name(key, index): float(x) for key, value in values.items() for index, x in np.ndenumerate(value)}


def coefficient_rows(fit: "Fit[Any]") -> dict[str, list[float]]:
    """Return each regression coefficient's estimate, standard error and 95% interval."""
    return {name: [x, error, x - Z95 * error, x + Z95 * error] for name, (x, error) in (fit.coefficients or {}).items()}


def frame_of(rows: dict[str, list[float]]) -> "DataFrame":
    """Return such rows as a table."""
    import pandas as pd

    return pd.DataFrame.from_dict(rows, "index", float, ["estimate", "stderr", "low", "high"])


class _Deferred:
    """A field of a dataclass that may be given a function in place of its value. The first read calls it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self.name] = value

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        if callable(value := vars(instance).get(self.name)):
            vars(instance)[self.name] = value = value()
        return value


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Generic[Fitted]):
    """Maximum-likelihood estimates of a model's unknowns. What takes more work is done when it is first read.

    Attributes:
        model: The `Model` or the `MultipleModels`, complete.
        params: Each estimate, a float or an array, under a name such as "level.q".
        stderr: Their standard errors. One is infinite if the data do not determine the parameter, and zero for an
            element that was given.
        intervals: The lower and upper ends of their 95% profile-likelihood intervals.
        cov: The covariance of the estimates, with a row for each row of `to_frame()`.
        coefficients: For one series, each regression coefficient's estimate and standard error at the last row.
        loglik: The log-likelihood, as `kalman.loglik` gives it for `model`. For sparse counts, where Laplace's
            approximation would mislead, it is that of `method="moments"`.
        aic, bic: Lower is better. They maximise over the diffuse states and count them, so units do not matter.
        converged: Whether the estimates are at a maximum, as judged by the slope and the curvature there.
        observations: How many values of y were used.
        diffuse: How many diffuse states the data determined.
        at_bound: The parameters that ended on a bound, such as a variance of zero.
        failures: For each of many series that was left out, the reason.
    """

    model: Fitted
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
    cov: Any = None
    coefficients: Any = None
    posterior: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """Return every field as plain values, so that what is pickled or saved needs no data."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def sample(self, n: int = 1, rng: Seed = None) -> list[Fitted]:
        """Draw n complete models from the Laplace posterior of the parameters, with a NumPy generator or a seed."""
        from .posterior import draw_models, restored_space

        if self.posterior is None:
            cause = "was saved by kalman 0.1.0, which kept none" if self.converged else "found no maximum"
            raise ValueError(f"there is no posterior to draw from, because this fit {cause}")
        if "_space" not in vars(self) and self.posterior["space"] is None:
            raise ValueError("this fit was saved or pickled without the code that makes its models. Draw them first")
        space = vars(self).get("_space") or restored_space(**self.posterior["space"])
        models: list[Any] = draw_models(self.posterior, space, whole(n, "n"), np.random.default_rng(rng))
        unit = getattr(self.model, "unit", None)
        return [replace(model, unit=unit) for model in models] if unit else models

    def _rows(self) -> dict[str, list[float]]:
        low, high = ({key: ends[side] for key, ends in self.intervals.items()} for side in (0, 1))
        columns = [_elements(column) for column in (self.params, self.stderr, low, high)]
        return {name: [column[name] for column in columns] for name in columns[0]}

    def to_frame(self) -> "DataFrame":
        """Return a DataFrame with a row for each number: its estimate, standard error and 95% interval."""
        return frame_of(self._rows())

    def _table(self, title: str, rows: dict[str, list[float]], width: int) -> Iterator[str]:
        yield f"{title:{width}}  {'estimate':>12}  {'std. error':>10}  {'95% interval':>22}"
        for name, (value, error, low, high) in rows.items():
            note = (
                "at its bound"
                if {name, name.partition("[")[0]} & {*self.at_bound}
                else "given"
                if error == 0 and title == "parameter"
                else ""
            )
            note = "not determined by the data" if math.isinf(error) else note
            interval = f"{low:.4g} to {high:.4g}"
            yield f"{name:{width}}  {value:12.6g}  {error:10.3g}  {interval:>22}  {note}".rstrip()

    def summary(self) -> str:
        """Return the estimates as a table, with whatever needs saying about them."""
        rows, coefficients = self._rows(), coefficient_rows(self)
        width = max(map(len, ["coefficient" if coefficients else "parameter", *rows, *coefficients]))
        lines = [
            f"{'Converged' if self.converged else 'NOT CONVERGED'}: {self.observations} observations, "
            f"{self.diffuse} diffuse state{'s' * (self.diffuse != 1)}",
            f"log-likelihood {self.loglik:.4f}   AIC {self.aic:.2f}   BIC {self.bic:.2f}",
            "",
            *self._table("parameter", rows, width),
        ]
        if coefficients:
            lines += ["", *self._table("coefficient", coefficients, width)]
        if self.diffuse:
            lines += [
                "",
                "AIC is not -2 loglik + 2k: the log-likelihood integrates over the diffuse states,",
                "so it changes with their units. AIC and BIC take those states at their best values,",
                "and count them as parameters.",
            ]
        if not self.converged:
            lines += ["", "No maximum was found. The data may be too few or fit exactly, or other starts may help."]
        lines += [f"Series {key!r} was left out: {reason}" for key, reason in self.failures.items()]
        return Text("\n".join(lines))

    def __repr__(self) -> str:
        return str(self.summary())


for _name in ("stderr", "intervals", "aic", "bic", "diffuse", "cov", "coefficients", "posterior"):
    setattr(Fit, _name, _Deferred(_name))


class Fits(Collection[Fit], Mapping[Any, Fit]):
    """A fit for each of many series, by key. The attributes are those of a `Fit`, stacked in the order of the series.

    Attributes:
        failures: For each series that could not be fitted, the error. It has no key here, and its figures are NaN.
    """

    def __init__(self, results: dict[Any, Any]) -> None:
        super().__init__(results, {k: error for k, error in enumerate(results.values()) if not isinstance(error, Fit)})
        self._each: list[Any] = [result if isinstance(result, Fit) else None for result in results.values()]
        self.failures = self.errors
        self.model = [fit and fit.model for fit in self._each]
        self.converged = np.array([fit is not None and fit.converged for fit in self._each])
        self.loglik = self._stack("loglik")
        self.params = {key: self._stack("params", key) for key in self._first.params}

    def _result(self, position: int) -> Fit:
        return self._each[position]

    @cached_property
    def stderr(self) -> dict[str, Array]:
        """The standard errors, stacked."""
        return {key: self._stack("stderr", key) for key in self.params}

    @cached_property
    def aic(self) -> Array:
        """The AIC of each series."""
        return self._stack("aic")

    @cached_property
    def bic(self) -> Array:
        """The BIC of each series."""
        return self._stack("bic")

    def _stack(self, name: str, key: str | None = None) -> Array:
        values = [
            np.nan if f is None else getattr(f, name) if key is None else getattr(f, name)[key] for f in self._each
        ]
        return np.array(np.broadcast_arrays(*values))

    def each(self) -> list[tuple[Any, Any]]:
        """Return the key of every series, in order, with its fit or else its error."""
        return [(key, self.failures.get(key, fit)) for key, fit in zip(self._keys, self._each, strict=True)]

    def __getitem__(self, key: Any) -> Fit:
        if key in self.failures:
            raise KeyError(f"series {key!r} could not be fitted: {self.failures[key]}")
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[Any]:
        return (key for key, _ in self._succeeded())

    def __len__(self) -> int:
        return len(self._keys) - len(self.failures)

    def to_frame(self) -> "DataFrame":
        """Return a DataFrame with a row for each series that was fitted."""
        import pandas as pd

        rows = [
            _elements(fit.params) | {"loglik": fit.loglik, "aic": fit.aic, "converged": fit.converged}
            for fit in self.values()
        ]
        return pd.DataFrame(rows, pd.Index(list(self)))

    def summary(self) -> str:
        """Return the estimates as a table, and the reason for each failure."""
        failures = [f"Series {key!r} failed: {error}" for key, error in self.failures.items()]
        return Text("\n".join([self.to_frame().to_string(max_rows=60), *failures]))

    def __repr__(self) -> str:
        return str(self.summary())


register_classes()
