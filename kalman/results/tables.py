"""Estimates of y as named columns, for `table` and for the command."""

from typing import Any

from ..arrays import Array
from ..data.dataset import Data

Columns = list[tuple[str, Any]]


def column_name(data: Data, i: int) -> str:
    """Return what to call a column of y."""
    return str(data.columns[i]) if data.columns else "y" if data.series.y.shape[1] == 1 else f"y[{i}]"


def column_names(data: Data) -> list[str]:
    """Return what to call each of them."""
    return [column_name(data, i) for i in range(data.series.y.shape[1])]


def band(quantity: Any, level: float) -> tuple[Array, ...]:
    """Return a quantity's mean, its standard deviation and the ends of its interval."""
    return quantity.mean, quantity.std, *quantity.interval(level)


def bands(names: list[str], y: Array | None, mean: Array, std: Array, low: Array, high: Array) -> Columns:
    """Return each column of y, followed by its estimate. Many series come one after another."""
    parts = {"": y, "_mean": mean, "_std": std, "_low": low, "_high": high}
    tables = {end: part.reshape(-1, len(names)) for end, part in parts.items() if part is not None}
    return [(name + end, table[:, i]) for i, name in enumerate(names) for end, table in tables.items()]


def rejections(names: list[str], rejected: Array, rows: int) -> Columns:
    """Return a column with 1 in each row where the gate left something out."""
    return [(f"{'_'.join(names)}_rejected", rejected.reshape(rows, -1 if rows else 1).any(axis=1).astype(int))]


def estimate_columns(estimate: Any, names: list[str], level: float, is_gated: bool) -> Columns:
    """Return y and the estimate of its mean, for one series or many."""
    y = estimate.y
    columns = bands(names, y, *band(estimate.expected, level))
    return columns + rejections(names, estimate.rejected, y.size // len(names)) if is_gated else columns


def forecast_columns(forecast: Any, names: list[str], level: float) -> Columns:
    """Return the distribution of future y, noise included."""
    low, high = forecast.interval(level)
    return bands(names, None, forecast.expected.mean, forecast.innovation.std, low, high)


def as_frame(columns: Columns, index: Any) -> Any:
    """Return a DataFrame, which may have a name twice if y did."""
    import pandas as pd

    frame = pd.DataFrame({position: values for position, (_, values) in enumerate(columns)}, index)
    return frame.set_axis([name for name, _ in columns], axis=1)
