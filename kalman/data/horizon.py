"""The rows that follow a series."""

import dataclasses
from typing import Any

import numpy as np

from ..arrays import Array, floats
from ..inference.series import Series
from . import foreign, inputs
from .dataset import Data

GRID_TOLERANCE = 1e-6
"""The relative error within which steps lie on a grid. It allows for times that were rounded to a few decimals."""
INTEGER_TOLERANCE = 1e-12
"""The relative rounding error within which the labels that continue an index of integers are integers too."""

_UNEVEN = "the times are uneven, so say when to forecast: with dt= for each step, or with times="


def future(data: Data, steps: Any, times: Any, dt: Any, u: Any, rows: dict[str, Any]) -> Data:
    """Return the rows that follow a series, with nothing observed in them."""
    if foreign.has_any(times, u, *rows.values()):
        times, u, rows = foreign.of_forecast(times, u, rows, [name for name, _ in data.key])
    if times is not None:
        times = times if np.ndim(times) else [times]
        if dt is not None or steps not in (None, len(times)):
            raise ValueError(
                "times already says how many steps to forecast and how long each is, "
                f"so steps={steps} and dt={dt} cannot apply"
            )
        steps = len(times)
    elif dt is not None and np.shape(dt) not in ((), (steps,)):
        raise ValueError(f"dt must be a number, or one for each of the {steps} steps, but has shape {np.shape(dt)}")
    unobserved = Series(np.full((steps, data.series.y.shape[1]), np.nan))
    ahead = dataclasses.replace(data, series=unobserved, times=None, labels=None, stamps=None, period=None)
    last = len(data.series) - 1.0 if data.times is None else data.times[-1]
    if data.stamps is not None:
        dt, times = _continue_timestamps(data, ahead, times, dt), None
    elif any(value is not None and inputs.stamps_in(value) is not None for value in (times, dt)):
        raise TypeError("times and dt must be numbers, because the series had no timestamps")
    if times is None:
        dt = floats(_grid_step(data.series) if dt is None else dt, "dt")
        times = last + np.cumsum(np.broadcast_to(dt, steps))
    ahead.times = np.array(floats(times, "times"))
    between = inputs.numeric_steps(np.append(last, ahead.times), steps + 1)
    ahead.series.dt = between[1:] if len(between) > 1 else between
    if dt is not None and steps:
        ahead.series.dt = np.array(dt).reshape(-1, 1)
    if data.stamps is None and data.labels is not None:
        ahead.labels = _continue_numeric_index(data, ahead.times - last)
    if inputs.has_labels(u, rows, [data.model]):
        from .alignment import by_label

        u, rows = by_label(u, rows, _labels(ahead), ahead.series.y.shape[1], data.model)
    inputs.set_rows(ahead.series, u, rows)
    return ahead


def _labels(ahead: Data) -> Any:
    """Return what the rows of a forecast are called."""
    import pandas as pd

    from .labels import Labels

    steps, index = len(ahead.series), ahead.labels
    if ahead.has_row_ids or (ahead.key and index is not None and index.name is None):
        index = None
    keys = [pd.Index([value] * steps, name=name) for name, value in ahead.key]
    times = inputs.times_index(ahead.stamps, ahead.times, ahead.time_name)
    return Labels(steps, index, times, keys, ahead.columns, of_forecast=True)


def _continue_timestamps(data: Data, ahead: Data, times: Any, dt: Any) -> Array:
    """Give the new rows their timestamps, and return the step into each."""
    from . import future_dates
    from .dates import as_durations
    from .timestamps import Timeline
    from .units import parse

    past, steps = data.stamps, len(ahead.series)
    if data.unit is None:
        raise ValueError('one timestamp has no period, so say what a step of 1 is, such as Model(..., unit="D")')
    period = data.period or Timeline(past).period() or (data.unit if len(past) == 1 else None)
    ahead.period = "B" if period == "D" and parse(data.unit).kind == "business" else period
    if times is not None:
        stamps = future_dates.conformed(past, inputs.stamps_in(times))
    elif dt is None:
        if ahead.period is None:
            raise ValueError(_UNEVEN)
        stamps = future_dates.next_periods(past, ahead.period, steps)
    elif (durations := as_durations(dt)) is not None:
        stamps = future_dates.after_durations(past, np.cumsum(np.broadcast_to(durations, steps)))
    else:
        dt = np.broadcast_to(floats(dt, "dt"), steps)
        if not (is_valid := np.isfinite(dt) & (dt >= 0)).all():
            raise ValueError(f"dt must be finite and not negative, but has {dt[~is_valid][0]}")
        ahead.stamps = ahead.labels = future_dates.after_units(past, data.unit, np.cumsum(dt))
        return dt
    inputs.check_stamps(stamps, steps)
    if steps and stamps[0] < past[-1]:
        raise ValueError(f"a forecast's times must follow the last row, {past[-1]}, but begin at {stamps[0]}")
    ahead.stamps = ahead.labels = stamps
    return Timeline(past[-1:].append(stamps)).steps(data.unit)


def _continue_numeric_index(data: Data, since: Array) -> Any:
    """Continue an index of evenly spaced numbers, such as years, that keeps step with the times."""
    import pandas as pd

    labels = data.labels
    if labels.dtype.kind not in "iuf" or len(labels) < 2 or (data.times is not None and labels.name is None):
        return None
    values = labels.to_numpy(float, na_value=np.nan)
    spans = np.diff(values), np.ones(len(values) - 1) if data.times is None else np.diff(data.times)
    rate = spans[0].sum() / spans[1].sum() if spans[1].any() else 0.0
    if not (rate > 0 and np.allclose(spans[0], rate * spans[1], rtol=GRID_TOLERANCE, atol=0)):
        return None
    ahead = values[-1] + rate * since
    is_whole = labels.dtype.kind != "f" and np.allclose(ahead, ahead.round(), rtol=INTEGER_TOLERANCE, atol=0)
    return pd.Index(ahead.round().astype(np.int64) if is_whole else ahead, name=labels.name)


def _grid_step(series: Series) -> float:
    """Return the spacing of the times, if they lie on a grid."""
    steps = series.dt[series.dt > 0]
    if not len(steps):
        return 1.0
    multiples = steps / steps.min()
    if not np.allclose(multiples, multiples.round(), rtol=GRID_TOLERANCE, atol=0):
        raise ValueError(_UNEVEN)
    return float(steps.min())
