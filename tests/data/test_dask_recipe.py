"""The manual's recipe for a Parquet table gives what one call on the whole table does."""

import re
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import Model, models, observe

PAGE = Path(__file__).parents[2] / "docs" / "many-series.md"
BLOCKS = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.DOTALL | re.MULTILINE)
(RECIPE,) = (block for block in BLOCKS if "dask.dataframe" in block)


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize(("shuffle", "partitions"), [("disk", 13), ("tasks", 40)])
def test_series_keep_their_order(dated, shuffle, partitions, tmp_path, monkeypatch):
    rng = np.random.default_rng(3)
    sales = pd.DataFrame({"shop": rng.choice(["north", "south", "east"], 400), "sales": rng.normal(size=400)})
    sales["sales"] = sales.groupby("shop")["sales"].cumsum() + rng.normal(size=400)
    if dated:
        sales["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(sales.groupby("shop").cumcount(), "D")
    unknown = Model(models.Level(), observe.Normal())
    names = {"np": np, "pd": pd, "kalman": kalman, "sales": sales, "unknown": unknown}
    monkeypatch.chdir(tmp_path)
    with dask.config.set({"dataframe.shuffle.method": shuffle}):
        exec(RECIPE.replace("npartitions=3", f"npartitions={partitions}"), names)

    model = kalman.fit(sales[sales.shop == "north"], unknown, by="shop").model
    smoothed = pd.read_parquet("smoothed").sort_values("row")
    assert_array_equal(smoothed.sales, sales.sales)
    assert_allclose(smoothed.level, kalman.smooth(sales, model, by="shop").mean[:, 0], rtol=1e-9)
