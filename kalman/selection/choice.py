"""The model that was chosen for a column or a track, in words and as code."""

import dataclasses
import functools
import math
import operator
from typing import Any

import numpy as np

from .. import models
from ..model.model import Model, altered
from ..pickling import register_classes

DIGITS = 4
"""Estimates are written to so many digits, which is more than the data fix."""
MOST_SHOWN = 8
_NOISES = {
    "Normal": "with Gaussian noise",
    "LogNormal": "on a log scale, so that its parts multiply",
    "LatLon": "with Gaussian noise, in metres from latitude and then longitude",
    "StudentT": "with heavy-tailed noise, which discounts outliers",
    "Poisson": "for Poisson counts",
    "NegativeBinomial": "for counts that vary more than Poisson's",
    "Binomial": "for the chance of success",
}
_UNIT_WORDS = {None: "steps", "h": "hours", "D": "days", "W": "weeks", "M": "months", "Q": "quarters", "Y": "years"}


def _words(part: Any, unit: str | None) -> str:
    if isinstance(part, models.Seasonal):
        return f"a season of {part.period:g} {_UNIT_WORDS.get(unit, unit)}"
    if isinstance(part, models.Regression):
        return "the effect of X"
    if isinstance(part, models.ARMA):
        return "swings that die away"
    if isinstance(part, models.Continuous):
        return "a position that drifts" if part.Qc else "a constant position"
    if isinstance(part, models.ConstantVelocity):
        fading = f" and fades in {part.timescale:.3g} {_UNIT_WORDS.get(unit, unit)}" * (part.timescale < math.inf)
        return f"a position whose velocity drifts{fading}" if part.q else "a position with a steady velocity"
    if isinstance(part, models.Level):
        return "a level that drifts" if part.q else "a constant level"
    if part.q_slope:
        return "a level and a slope that both drift"
    return "a level that drifts about a steady slope" if part.q_level else "a straight line"


def call_text(part: Any) -> str:
    """Write the call that makes a part or an observation. What is left out has its default, or comes with the data."""
    if isinstance(part, models.Continuous):
        return f'Continuous([[0, 0], [0, 0]], Qc={part.Qc:.{DIGITS}g}, names=["x", "y"])'
    arguments = []
    for field in dataclasses.fields(part):
        value = getattr(part, field.name)
        if field.name in ("period", "X", "ndim"):
            arguments.append(f"{value:.10g}")
        elif field.name == "ar":
            arguments.append(f"ar=[{value[0]:.{DIGITS}g}]")
        elif np.ndim(value) or value is None or value == field.default or value != value:
            continue
        else:
            arguments.append(
                f"{field.name}={value:.{DIGITS}g}" if isinstance(value, float) else f"{field.name}={value}"
            )
    return f"{type(part).__name__}({', '.join(arguments)})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Choice:
    """What `smooth` chose for a column or a track, given no model. Printed, it gives the words and the code.

    Attributes:
        model: The candidate with the lowest AIC, fitted.
        template: The same, with its parameters unknown.
        rivals: The fitted models with other trends that forecasts draw on too.
        gate: For a track with wild fixes, the `gate=` that goes with the model. Otherwise None.
    """

    model: Model
    template: Model
    rivals: tuple[Model, ...] = ()
    gate: float | None = None

    @property
    def words(self) -> str:
        """The model in words."""
        *others, last = (_words(part, self.model.unit) for part in self.model.dynamics.parts)
        parts = f"{', '.join(others)}, and {last}" if others else last
        gate = f", leaving out wild fixes with gate={self.gate:g}" if self.gate else ""
        return f"{parts}, {_NOISES[type(self.model.observation).__name__]}{gate}"

    @property
    def code(self) -> str:
        """The model as a line of Python, for after `import kalman`."""
        dynamics = " + ".join(f"kalman.models.{call_text(part)}" for part in self.model.dynamics.parts)
        unit = f', unit="{self.model.unit}"' if self.model.unit else ""
        return f"kalman.Model({dynamics}, kalman.observe.{call_text(self.model.observation)}{unit})"

    def with_unit(self, unit: str | None) -> "Choice":
        """Return it with the unit in which timestamps were counted."""
        model, template, *rivals = (
            dataclasses.replace(m, unit=unit) for m in (self.model, self.template, *self.rivals)
        )
        return Choice(model, template, tuple(rivals), self.gate)

    def __repr__(self) -> str:
        return f"{self.words[0].upper()}{self.words[1:]}:\n{self.code}"


class Choices(dict[Any, Any]):
    """The choice for each of several columns or series, by name. The two columns of a track have the same."""

    def distinct(self) -> list[tuple[Any, list[str]]]:
        """Return each choice once, with the names that have it."""
        found: dict[int, tuple[Any, list[str]]] = {}
        for name, choice in self.items():
            found.setdefault(id(choice), (choice, []))[1].append(str(name))
        return list(found.values())

    def __repr__(self) -> str:
        each = self.distinct()
        lines = [f"{', '.join(names)}: {choice}" for choice, names in each[:MOST_SHOWN]]
        return "\n".join(lines + [f"... and {len(each) - MOST_SHOWN} more"] * (len(each) > MOST_SHOWN))


def signal_of(part: Any) -> Any:
    """Return the matrix that reads a part's natural signal from its state."""
    return np.eye(len(part.names)) if part.signal is None else part.signal


def side_by_side(each: list[Model]) -> Model:
    """Return one model in which each column or track has its own parts, and a sensor that reads those alone."""
    if len(each) == 1:
        return each[0]
    signals = [np.hstack([signal_of(part) for part in model.dynamics.parts]) for model in each]
    edges, sensors = np.cumsum([0, *(signal.shape[1] for signal in signals)]), []
    for model, signal, start in zip(each, signals, edges, strict=False):
        H = np.pad(signal, ((0, 0), (start, edges[-1] - start - signal.shape[1])))
        sensors.append(altered(model.observation, "H", H))
    return Model(functools.reduce(operator.add, (model.dynamics for model in each)), sensors, unit=each[0].unit)


register_classes()
