"""A result split into what each part of the dynamics adds to the signal."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..inference.predictive import normal_quantile
from ..pickling import register_classes
from .quantities import tails

if TYPE_CHECKING:
    from pandas import DataFrame

    from ..hints import Panels


class Component(NamedTuple):
    """One part's share of the signal, on the scale of the link and in y's own shape."""

    mean: Array
    std: Array

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and upper ends of the central interval with that probability."""
        low, high = (self.mean + normal_quantile(probability) * self.std for probability in tails(level))
        return low, high


class Components(Mapping[str, Component]):
    """The components by label, such as "trend" and "seasonal". Their means add up to that of the signal."""

    def __init__(self, parts: dict[str, Component], data: Any) -> None:
        self._parts, self._data = parts, data

    def __getitem__(self, label: str) -> Component:
        if label not in self._parts:
            raise KeyError(f"there is no component {label!r}, only {list(self)}")
        return self._parts[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return f"<Components: {', '.join(self)}>"

    def _columns(self) -> Iterator[tuple[str, str, Component]]:
        """Yield each part's label, and the name and the component of each of its columns."""
        for label, part in self.items():
            mean, std = (np.atleast_2d(values.T) for values in part)
            names = self._data.columns if len(self._data.columns or ()) == len(mean) else range(len(mean))
            for name, *column in zip(names, mean, std, strict=True):
                yield label, f"{label}[{name}]" if len(mean) > 1 else label, Component(*column)

    def to_frame(self) -> "DataFrame":
        """Return a DataFrame on y's index: each component, and then each one's `_std`."""
        from ..data.frames import row_index, state_frame

        _, names, columns = zip(*self._columns(), strict=True)
        mean, std = map(np.column_stack, zip(*columns, strict=True))
        return state_frame(mean, std, list(names), row_index(self._data.labels, self._data.times, len(mean)), {})

    def plot(self, ax: "Panels" = None, level: float = 0.95) -> Any:
        """Draw each component and its band in a panel of its own. Return the matplotlib axes."""
        from .plots import TEXT, band, panels, time_axis

        axes = panels(len(self), ax)
        x, by_label = time_axis(self._data, axes[-1]), dict(zip(self, axes, strict=True))
        for label, name, column in self._columns():
            band(by_label[label], x, column.mean, *column.interval(level), name, level)
            by_label[label].set_ylabel(label, **TEXT)
        for panel in axes:
            if len(panel.lines) > 1:
                for text in panel.legend(handles=panel.lines).get_texts():
                    text.set(**TEXT)
        return axes


def _project(H: Array, mean: Array, cov: Array) -> tuple[Array, Array]:
    """Return the mean and the standard deviation of H x. An undetermined element spoils only what reads it."""
    unknown = np.isinf(np.diagonal(cov, axis1=1, axis2=2))
    spoiled = ((H != 0) & unknown[:, None]).any(axis=2)
    centre = (H * np.where(unknown, 0.0, mean)[:, None]).sum(axis=2)
    variance = ((H @ np.where(np.isfinite(cov), cov, 0.0)) * H).sum(axis=2)
    return np.where(spoiled, np.nan, centre), np.where(spoiled, np.inf, np.sqrt(variance.clip(0)))


def components(estimate: Any) -> Components:
    """Split an estimate's signal. If a sensor is a function of the state, the natural signal is split in its place."""
    measurement, rows = estimate.readout.measurement, estimate._job.series.rows
    is_linear = not measurement.is_nonlinear
    H = measurement.design(rows) if is_linear else measurement.structure.signal()
    shaped = estimate.shaped if H.shape[1] == measurement.m else np.asarray
    parts = {}
    for label, (_, span) in zip(estimate.model.components, measurement.structure.parts, strict=False):
        moments = _project(H[:, :, span], estimate.mean[:, span], estimate.cov[:, span, span])
        parts[label] = Component(*map(shaped, moments))
    if is_linear and (offset := measurement.offset(rows)).any():
        zeros = np.zeros((len(estimate), measurement.m))
        parts["offset"] = Component(shaped(offset + zeros), shaped(zeros))
    return Components(parts, estimate._data)


register_classes()
