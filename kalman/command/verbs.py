"""The library's verbs, run on a whole table. Each returns the columns to write."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .. import verbs
from ..fitting.fit import fit
from ..fitting.results import coefficient_rows, frame_of
from ..model.model import Model, altered, with_sensors
from ..observe import LatLon
from ..results.tables import Columns, band, bands, estimate_columns, forecast_columns, rejections
from ..selection.choice import Choice, Choices, side_by_side
from ..selection.coordinates import column_groups
from . import formulas, output
from .header import Note
from .layout import Layout
from .table import Table, split_future

STEPS = 10
"""The length of a forecast, unless `--steps` or the rows of future regressors give it."""


class Analysis:
    """A table and a model.

    Attributes:
        groups: The columns that go through the model together.
        gates: The gate of each group: that of `--gate`, or one that was chosen with its model.
        results: What the library gave for each group, once a verb has run.
    """

    def __init__(self, table: Table, layout: Layout, options: Namespace, note: Note) -> None:
        self.table, self.layout, self.options, self.note = table, layout, options, note
        self.model, self.groups = formulas.choose(options, layout.values, layout.regressors)
        if self.model is None and options.verb != "changepoints":
            self.groups = self._default_groups()
        layout.check_days(table, self.model)
        self.gates = {tuple(names): options.gate for names in self.groups}
        self.results: list[tuple[list[str], Any]] = []
        self.forecasts: list[Any] = []
        self.titles: list[str] = []
        if options.save and len(self.groups) > 1:
            raise ValueError("each column gets a model of its own, so pick one for --save with --columns")
        if self.model and self.model.unit and not table.has_timestamps:
            note(f"the table has no timestamps, so a step of 1 in it is taken as the model's unit, {self.model.unit}")

    def _default_groups(self) -> list[list[str]]:
        """Return each track's latitude and longitude, and each other column alone. To be saved, they are all one."""
        names, values = self.layout.values, self.table.values.to_numpy()
        groups = [[names[i] for i in group] for group in column_groups(names, [values[r] for r in self.table.series()])]
        if self.layout.regressors:
            formulas.check_alone(groups)
            return groups
        return [sum(groups, [])] if self.options.save else groups

    def arguments(self, names: list[str], table: Table) -> dict[str, Any]:
        """Return the arguments that give some columns to a verb of the library."""
        y = table.values[names].set_axis(pd.RangeIndex(len(table.values)) if table.times is None else table.times)
        arguments = {"y": y, "times": table.times} | table.keywords_for(names, self.model)
        return arguments | ({"by": table.key_texts()} if table.keys.shape[1] else {})

    def _run(self, verb: Callable[..., Any]) -> None:
        table = self.table
        for names in self.groups:
            with output.locating(names, None if table.keys.shape[1] else table.values.index):
                result = verb(**self.arguments(names, table), model=self.model, gate=self.options.gate)
            self.results.append((names, result))
            if self.model is not None:
                self.note(f"model for {', '.join(map(repr, names))}: {formulas.describe(model_of(result))}")

    def _smooth(self, y: pd.DataFrame, **arguments: Any) -> Any:
        """Smooth some columns. If that chooses their models, say what they are."""
        estimate = verbs.smooth(y, **arguments)
        for choice, names in _choices(estimate, list(y.columns)):
            own = [name for name in self.layout.values if name in names]
            picked = own if len(own) < len(self.layout.values) else []
            options = formulas.options_for(choice, picked, self.layout.regressors)
            self.note(f"model for {', '.join(map(repr, own))}: {choice.words}: {options}")
            if choice.rivals and self.options.verb == "forecast":
                self.note(
                    f"the forecast also draws on {len(choice.rivals)} other trend(s), which those options leave out"
                )
            if choice.gate:
                self.gates[tuple(y.columns)] = choice.gate
        return estimate

    def _fit(self, y: pd.DataFrame, model: Any, gate: Any, **arguments: Any) -> Any:
        """Fit a model, or the one that smoothing would choose."""
        if model is None:
            choices = _choices(self._smooth(y, gate=gate, **arguments), list(y.columns))
            model = formulas.with_names(
                side_by_side([choice.template for choice, _ in choices]), self.layout.regressors
            )
        return fit(y, model, gate=self.gates[tuple(y.columns)], **arguments)

    def _filter(self, y: pd.DataFrame, model: Any, gate: Any, **arguments: Any) -> Any:
        """Filter with the model that smoothing would fit or choose."""
        model = model_of(self._smooth(y, model=model, gate=gate, **arguments))
        return verbs.filter(y, model, gate=self.gates[tuple(y.columns)], **arguments)

    def _states(self, names: list[str], estimate: Any) -> Columns:
        if not self.options.states:
            return []
        columns = {f"beta{i}": name for i, name in enumerate(self.layout.regressors) if self.model is None}
        mean, std = (each.reshape(-1, len(estimate.names)) for each in (estimate.mean, estimate.std))
        return output.states(names, [columns.get(name, name) for name in estimate.names], mean, std)

    def to_save(self) -> Any:
        """Return the fit or the model, once a verb has run."""
        _, result = self.results[0]
        if self.options.verb == "fit":
            return result
        return model_of(result) if self.model else formulas.with_names(model_of(result), self.layout.regressors)

    def _estimates(self, verb: Callable[..., Any]) -> Columns:
        self._run(verb)
        each = []
        for names, estimate in self.results:
            more = rejections(names, estimate.rejected, len(self.table.values)) if self.gates[tuple(names)] else []
            own = estimate_columns(estimate, names, self.options.level, is_gated=False)
            each.append((names, own, more + self._states(names, estimate)))
        return output.labels(self.table) + output.in_order(self.layout.values, each)

    def smooth(self) -> Columns:
        """Estimate each row from all the rows."""
        return self._estimates(self._smooth)

    def filter(self) -> Columns:
        """Estimate each row from the rows up to it."""
        if self.model is not None and not self.model.unknowns:
            return self._estimates(verbs.filter)
        self.note("the parameters are estimated from all the rows. To use no later row at all, give a saved --model")
        return self._estimates(self._filter)

    def fit(self) -> Columns:
        """Estimate the parameters."""
        if self.model is not None and not self.model.unknowns:
            raise ValueError("the model has no unknown parameters. Leave out those to estimate, as in --model level")
        self._run(self._fit)
        frames = {}
        for names, result in self.results:
            name = " ".join(names)
            if not result.converged:
                raise ValueError(f"column {name!r}: no maximum was found. The model may fit the data exactly")
            figures = pd.DataFrame({"estimate": [result.loglik, result.aic, result.bic]}, ["loglik", "aic", "bic"])
            frames[name] = pd.concat([result.to_frame(), frame_of(coefficient_rows(result)), figures])
        frame = pd.concat(frames, names=["column", "parameter"]).reset_index()
        return [(name, column.to_numpy()) for name, column in frame.items()]

    def forecast(self) -> Columns:
        """Predict the rows that follow each series."""
        futures: list[Table] = []
        if self.layout.regressors:
            self.table, futures = split_future(self.table, self.options.steps)
        self._run(self._smooth)
        firsts = np.array([rows[0] for rows in self.table.series()])
        if not self.table.keys.shape[1]:
            return self._ahead([result for _, result in self.results], firsts, futures[0] if futures else None)
        if not (futures or any(result.errors for _, result in self.results)):
            return self._ahead([result for _, result in self.results], firsts, None)
        pieces = []
        for position in range(len(firsts)):
            pasts = [result[result.keys[position]] for _, result in self.results]
            pieces.append(self._ahead(pasts, firsts[[position]], futures[position] if futures else None))
        return _stacked(pieces)

    def _ahead(self, pasts: list[Any], firsts: Any, future: Table | None) -> Columns:
        """Forecast each group of columns, for the series that start at those rows."""
        table, each = self.table, []
        for names, past in zip(self.groups, pasts, strict=True):
            ahead = self._forecast(past, names, future)
            each.append((names, forecast_columns(ahead, names, self.options.level), self._states(names, ahead)))
            if len(self.forecasts) < len(self.groups):
                self.forecasts.append(ahead[ahead.keys[0]] if hasattr(ahead, "keys") else ahead)
        steps = ahead.mean.shape[-2]
        if table.times is None:
            times = pd.Index(np.tile(np.arange(1, steps + 1), len(firsts)), name="step")
        else:
            times = (
                ahead.to_frame().index.get_level_values(-1) if table.has_timestamps else pd.Index(ahead.times.ravel())
            )
            times = times.rename(table.times.name)
        labels = output.labels(table.take(firsts.repeat(steps))._replace(times=times))
        return labels + output.in_order(self.layout.values, each)

    def _forecast(self, past: Any, names: list[str], future: Table | None) -> Any:
        """Forecast by steps, or one series for the rows that have its future regressors."""
        if future is None:
            with output.locating(names, None):
                ahead = past.forecast(STEPS if self.options.steps is None else self.options.steps, dt=self.options.dt)
                for error in getattr(ahead, "errors", {}).values():
                    raise error
            return ahead
        rows = future.keywords_for(names, self.model)
        for name, values in rows.items():
            if (lacking := np.isnan(values).any(axis=1)).any():
                what = "all its regressors" if name == "X" else f"its {name}"
                raise ValueError(f"row {future.values.index[lacking][0]} is to be forecast, so it needs {what}")
        with output.locating(names, future.values.index):
            return past.forecast(len(future.values), times=future.times, **rows)

    def changepoints(self) -> Columns:
        """Give each row its segment and its probability of starting one, and say where the changes are."""
        from ..changes.changepoints import changepoints

        parts = None if self.options.parts is None else [part.strip() for part in self.options.parts.split(",")]
        pieces = []
        for rows in self.table.series():
            table = self.table.take(rows)
            columns = output.labels(table)
            key = "".join(f" in {name} {column.iloc[0]}" for name, column in table.keys.items())
            for names in self.groups:
                arguments = self.arguments(names, table._replace(keys=table.keys[[]]))
                with output.locating(names, table.values.index):
                    found = changepoints(**arguments, model=self.model, count=self.options.count, parts=parts)
                self.results.append((names, found))
                self.titles.append(key.removeprefix(" in ").replace(" in ", ", "))
                places = [f"row {row}" for row in table.values.index[found.index]]
                if table.times is not None:
                    places = output.time_texts(table.times[found.index], self.layout.has_clock)
                self.note(f"changes of {', '.join(map(repr, names))}{key}: {', '.join(places) or 'none'}")
                columns += self._segments(names, table, found)
            pieces.append(columns)
        return _stacked(pieces)

    def _segments(self, names: list[str], table: Table, found: Any) -> Columns:
        each = [band(segment.expected, self.options.level) for segment in found.segments]
        estimates = (np.concatenate(parts) for parts in zip(*each, strict=True))
        prefix = f"{names[0]}_" if len(self.groups) > 1 else ""
        own = [(prefix + "segment", found.segment), (prefix + "probability", found.probability)]
        return own + bands(names, table.values[names].to_numpy(), *estimates)


def model_of(result: Any) -> Model:
    """Return the model of a result. If many series each took a first fix as their origin, it is left open."""
    if hasattr(result, "model"):
        return result.model
    model = next(iter(result.models.values()))
    sensors = [altered(each, "origin", None) if isinstance(each, LatLon) else each for each in model.sensors]
    return with_sensors(model, sensors)


def _choices(estimate: Any, names: list[str]) -> list[tuple[Choice, list[str]]]:
    """Return each thing that was chosen, with its columns. That is nothing if there was a model."""
    choice = getattr(estimate, "choice", {})
    return [(choice, names)] if isinstance(choice, Choice) else Choices(choice).distinct()


def _stacked(pieces: list[Columns]) -> Columns:
    """Join the results of several series, end to end."""
    return [(same[0][0], _joined([values for _, values in same])) for same in zip(*pieces, strict=True)]


def _joined(parts: list[Any]) -> Any:
    return parts[0].append(parts[1:]) if isinstance(parts[0], pd.Index) else np.concatenate(parts)
