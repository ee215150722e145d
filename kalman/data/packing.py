"""Laying many series end to end, from a (B, T, m) array or a long table."""

from typing import Any

import numpy as np

from ..arrays import Array, floats
from ..inference.series import row_value
from ..model.model import Model
from . import inputs
from .dataset import Dataset, Packed


def from_array(y: Array, model: Model | None, times: Any, u: Any, rows: dict[str, Any], keep: bool) -> Dataset:
    """Check an array of shape (B, T, m). Times may be shared, and everything else has y's leading axes."""
    B, T, m = y.shape
    if not B:
        raise ValueError(f"y must hold at least one series, but has shape {y.shape}")

    def flattened(name: str, table: Any) -> Any:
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

    u = u if u is None else flattened("u", floats(u, "u"))
    rows = {name: flattened(name, row_value(name, value)) for name, value in rows.items() if value is not None}
    packed = Packed(inputs.read(y.reshape(B * T, m), None, u, rows, keep), np.arange(B + 1) * T)
    if times is not None and np.ndim(times) < 2:
        one, whole = inputs.read(np.empty(T), times, None, {}, False, model), packed.whole
        whole.series.dt = one.series.dt if len(one.series.dt) == 1 else np.tile(one.series.dt, (B, 1))
        whole.times, whole.unit = None if one.times is None else np.tile(one.times, B), one.unit
        if one.stamps is not None:
            whole.stamps = whole.labels = one.stamps[np.tile(np.arange(T), B)]
    elif times is not None:
        if np.shape(times) != (B, T):
            raise ValueError(f"times must have shape ({T},) or ({B}, {T}), but has shape {np.shape(times)}")
        stamps = packed.whole.labels = inputs.stamps_in(np.ravel(times))
        _set_times(packed, floats(times, "times").flatten() if stamps is None else stamps, model)
    return Dataset(packed, list(range(B)), packed.whole.unit)


def from_table(table: Any, index: Any, model: Model | None) -> Dataset:
    """Check a long table. Its rows may come in any order if they have times."""
    from .frames import group

    codes, keys = group(table.by)
    if not keys:
        raise ValueError("y must hold at least one series, but has no rows")
    whole = inputs.read(table.y, None, table.u, table.rows, False)
    times = stamps = table.times if table.times is None else inputs.stamps_in(table.times)
    if table.times is not None:
        times = floats(table.times, "times") if stamps is None else stamps
        if times.shape != codes.shape:
            raise ValueError(
                f"times must have one entry for each of the {len(codes)} rows, but has shape {times.shape}"
            )
    order: Any = np.argsort(codes, kind="stable")
    if times is not None:
        ticks = times if stamps is None else stamps.asi8
        if ((np.diff(ticks[order]) < 0) & (np.diff(codes[order]) == 0)).any():
            order = np.lexsort((ticks, codes))
    whole.series, whole.labels, whole.columns = whole.series[order], index[order], table.columns
    whole.series.y = np.ascontiguousarray(whole.series.y)
    packed = Packed(whole, np.append(0, np.cumsum(np.bincount(codes, minlength=len(keys)))), order)
    if times is not None:
        _set_times(packed, times[order], model)
    return Dataset(packed, keys, whole.unit, [key.name for key in table.by])


def _set_times(packed: Packed, times: Any, model: Model | None) -> None:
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
        whole.stamps, whole.unit, whole.period = times, choose_unit(timeline, model), timeline.period()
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
