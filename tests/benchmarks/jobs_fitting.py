"""Maximum likelihood for structural models, standard errors included. All sides must reach the same likelihood."""

import functools
import warnings
from pathlib import Path

import numpy as np
from harness import Job

import kalman
from kalman import models, observe

DATA = Path(__file__).parents[2] / "demos" / "data"


def fitting(file, seasonal):
    import ssfortran
    from statsmodels.tsa.api import UnobservedComponents

    y = np.genfromtxt(DATA / file, delimiter=",", skip_header=1, usecols=1)
    # The peers' diffuse likelihood is lower by a constant.
    constant = (13 if seasonal else 1) * np.log(2 * np.pi) / 2

    def ours():
        dynamics = models.Trend() + models.Seasonal(12) if seasonal else models.Level()
        fit = kalman.fit(y, kalman.Model(dynamics, observe.Normal()))
        assert fit.stderr  # They are worked out only when they are read.
        return np.array([fit.loglik])

    def fortran():
        parts = [ssfortran.Trend(), ssfortran.Seasonal(12)] if seasonal else [ssfortran.Level()]
        return np.array([ssfortran.StructuralModel(y, [ssfortran.Irregular(), *parts]).fit().llf + constant])

    def statsmodels():
        form = {"level": "lltrend", "seasonal": 12} if seasonal else {"level": "llevel"}
        with warnings.catch_warnings(action="ignore"):
            return np.array([UnobservedComponents(y, **form, use_exact_diffuse=True).fit(disp=False).llf + constant])

    return {"kalman": ours, "ssfortran": fortran, "statsmodels": statsmodels}


JOBS = [
    Job("fit trend and season to monthly CO2", 2, functools.partial(fitting, "co2.csv", True), 1e-4),
    Job("fit a level to the Nile", 2, functools.partial(fitting, "nile.csv", False), 1e-4),
]
