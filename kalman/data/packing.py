"""Laying many series end to end, from a (B, T, m) array or a long table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, floats
from ..inference.series import Series, row_value
from ..model.model import Model
from . import inputs
from .dataset import Data, Dataset, Packed


def from_array(
    y: Array, times: Any, u: Any, rows: dict[str, Any], keep: bool, model: Model | None, variants: Sequence[Model]
) -> Dataset:
    """Check an array of shape (B, T, m). Times may be shared, and everything else has y's leading axes."""
    B, T, m = y.shape
    if not B:
        raise ValueError(f"y must hold at least one series, but has shape {y.shape}")
    packed = Packed(inputs.read(y.reshape(B * T, m), None, None, {}, keep, model), np.arange(B + 1) * T)
    whole = packed.whole
    if times is not None and np.ndim(times) < 2:
        one = Data(Series(np.empty((T, 1))), True, model=model)
        inputs.set_times(one, times)
        whole.series.dt = one.series.dt if len(one.series.dt) == 1 else np.tile(one.series.dt, (B, 1))
        whole.times = None if one.times is None else np.tile(one.times, B)
        whole.unit, whole.time_name = one.unit, one.time_name
        if one.stamps is not None:
            whole.stamps = whole.labels = one.stamps[np.tile(np.arange(T), B)]
    elif times is not None:
        if np.shape(times) != (B, T):
            raise ValueError(f"times must have shape ({T},) or ({B}, {T}), but has shape {np.shape(times)}")
        stamps = whole.labels = inputs.stamps_in(np.ravel(times))
        _set_all_times(packed, floats(times, "times").flatten() if stamps is None else stamps)

    given = {name: value for name, value in {"u": u, **rows}.items() if value is not None}
    labelled = {name: value for name, value in given.items() if inputs.has_row_for_each_time(value, B, T)}
    given = {name: _end_to_end(name, value, B, T) for name, value in given.items() if name not in labelled}
    if inputs.has_labels(None, labelled, [model, *variants]):
        from .alignment import by_label
        from .labels import Labels

        labels = Labels(B * T, times=inputs.times_index(whole.stamps, whole.times, whole.time_name), of_many=True)
        given = by_label(None, given | labelled, labels, m, model, variants)[1]
        for name in labelled:
            if len(given[name]) == T:  # It went by position, and serves all the series.
                given[name] = np.concatenate([given[name]] * B)
    inputs.set_rows(whole.series, given.pop("u", None), given)
    return Dataset(packed, list(range(B)), whole.unit)


def _end_to_end(name: str, value: Any, B: int, T: int) -> Any:
    """Return `u` or a row keyword with one leading axis, of B * T."""
    table = floats(value, name) if name == "u" else row_value(name, value)
    if table.shape[:2] == (B, T):
        return table.reshape(B * T, *table.shape[2:])
    if table.shape == (T,):
        return np.tile(table, B)
    if table.ndim:
        raise ValueError(
            f"{name} must begin with y's axes ({B}, {T}), or be ({T},) for all series alike, but has shape "
            f"{table.shape}. np.broadcast_to can repeat it"
        )
    return table


def from_table(table: Any, index: Any, model: Model | None, variants: Sequence[Model]) -> Dataset:
    """Check a long table. Its rows may come in any order if they have times."""
    import pandas as pd

    from .alignment import by_label
    from .frames import group
    from .labels import Labels

    codes, keys = group(table.by)
    if not keys:
        raise ValueError("y must hold at least one series, but has no rows")
    by = [key.name for key in table.by]
    whole = inputs.read(table.y, None, None, {}, False, model)
    whole.time_name = getattr(table.times, "name", None)
    times = stamps = table.times if table.times is None else inputs.stamps_in(table.times)
    if table.times is not None:
        times = floats(table.times, "times") if stamps is None else stamps
        inputs.check_length(times, len(codes))
    u, rows = table.u, table.rows
    if inputs.has_labels(u, rows, [model, *variants]):
        whole.has_row_ids = index.is_unique
        named_times = inputs.times_index(stamps, times, whole.time_name)
        labels = Labels(len(codes), index, named_times, list(map(pd.Index, table.by)), table.columns, of_many=True)
        u, rows = by_label(u, rows, labels, whole.series.y.shape[1], model, variants)
    inputs.set_rows(whole.series, u, rows)
    order: Any = np.argsort(codes, kind="stable")
    if times is not None:
        ticks = times if stamps is None else stamps.asi8
        if ((np.diff(ticks[order]) < 0) & (np.diff(codes[order]) == 0)).any():
            order = np.lexsort((ticks, codes))
    whole.series, whole.labels, whole.columns = whole.series[order], index[order], table.columns
    whole.series.y = np.ascontiguousarray(whole.series.y)
    packed = Packed(whole, np.append(0, np.cumsum(np.bincount(codes))), order, by=by, keys=keys)
    if times is not None:
        _set_all_times(packed, times[order])
    return Dataset(packed, keys, whole.unit, by)


def _set_all_times(packed: Packed, times: Any) -> None:
    """Work out the steps of all series at once. One whose times are bad is marked, and spoils no other."""
    whole, is_numeric = packed.whole, isinstance(times, np.ndarray)
    owner = np.repeat(np.arange(len(packed)), np.diff(packed.bounds))
    within = owner[1:] == owner[:-1]
    missing = ~np.isfinite(times) if is_numeric else np.asarray(times.isna())
    bad = np.union1d(owner[missing], owner[1:][within & (times[1:] < times[:-1])])
    for position in bad.tolist():
        own = times[packed.span(position)]
        try:
            (inputs.numeric_steps if is_numeric else inputs.check_stamps)(own, len(own))
        except ValueError as error:
            packed.faults[position] = error
    within &= ~np.isin(owner[1:], bad)
    if is_numeric:
        whole.times, steps = times, np.diff(np.where(missing, 0.0, times))
    else:
        from .timestamps import Timeline, choose_unit

        if len(times) and missing.all():
            raise packed.faults[int(bad[0])]
        timeline = Timeline(times.fillna(times.min()) if missing.any() else times, within)
        whole.stamps, whole.unit, whole.period = times, choose_unit(timeline, whole.model), timeline.period()
        try:
            steps = timeline.steps(whole.unit or "s")
        except ValueError:
            steps = _steps_of_each(packed, times)
    dt = inputs.step_table(steps[within])
    whole.series.dt = dt if len(dt) == 1 else np.append(0.0, np.where(within, steps, 0.0))[:, None]


def _steps_of_each(packed: Packed, stamps: Any) -> Array:
    """Count each series' timestamps alone, to find those that the unit cannot count."""
    from .timestamps import Timeline

    steps = np.zeros(len(stamps) - 1)
    for position in set(range(len(packed))) - packed.faults.keys():
        span = packed.span(position)
        try:
            steps[span.start : span.stop - 1] = Timeline(stamps[span]).steps(packed.whole.unit or "s")
        except ValueError as error:
            packed.faults[position] = error
    return steps
