"""Maximum likelihood, with standard errors wherever the peer computes them. We must reach each peer's likelihood.

The peers fit the same model as we do, and keep their searches' default settings.
"""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.signal
from harness import Job

import kalman
from kalman import Model, Unknown, models, observe

DATA = Path(__file__).parents[2] / "demos" / "data"
# The peers' exact diffuse likelihood is lower than ours by this much for each diffuse state.
DIFFUSE_CONSTANT = np.log(2 * np.pi) / 2
# By default statsmodels stands in for a diffuse state with this variance, which lowers it by half its logarithm too.
VAGUE_VARIANCE = 1e6


def ours(y, model, stderr=True, **options):
    fit = kalman.fit(y, model, **options)
    assert np.all(fit.converged)
    if stderr:
        assert fit.stderr  # They are worked out only when they are read.
    return fit.loglik


def fortran(y, parts, diffuse):
    """It works out standard errors during the fit."""
    import ssfortran

    return ssfortran.StructuralModel(y, parts).fit().llf + diffuse * DIFFUSE_CONSTANT


def statsmodels(peer):
    result = peer.fit(disp=False)
    assert result.bse.size
    return result


def from_vague_start(result, diffuse):
    """Return the diffuse log-likelihood. `llf` leaves out the first rows, so the sum of all of them is taken."""
    return result.filter_results.llf_obs.sum() + diffuse * (DIFFUSE_CONSTANT + np.log(VAGUE_VARIANCE) / 2)


def structural(file, seasonal):
    import ssfortran
    from statsmodels.tsa.api import UnobservedComponents

    y = np.genfromtxt(DATA / file, delimiter=",", skip_header=1, usecols=1)
    diffuse = 13 if seasonal else 1
    form = {"level": "lltrend", "seasonal": 12} if seasonal else {"level": "llevel"}

    def dynamics():
        return models.Trend() + models.Seasonal(12) if seasonal else models.Level()

    def parts():
        return [ssfortran.Trend(), ssfortran.Seasonal(12)] if seasonal else [ssfortran.Level()]

    def exactly_diffuse():
        return statsmodels(UnobservedComponents(y, **form, use_exact_diffuse=True)).llf + diffuse * DIFFUSE_CONSTANT

    return {
        "kalman": lambda: ours(y, Model(dynamics(), observe.Normal())),
        "ssfortran": lambda: fortran(y, [ssfortran.Irregular(), *parts()], diffuse),
        "statsmodels": exactly_diffuse,
    }


def arima(y, order, seasonal):
    import ssfortran
    from statsmodels.tsa.api import SARIMAX

    diffuse = order[1] + seasonal[1] * seasonal[3]
    return {
        "kalman": lambda: ours(y, Model(models.ARIMA(order, seasonal), observe.Normal(0))),
        "ssfortran": lambda: fortran(y, [ssfortran.ARIMA(order, seasonal)], diffuse),
        "statsmodels": lambda: from_vague_start(statsmodels(SARIMAX(y, order=order, seasonal_order=seasonal)), diffuse),
    }


def arma():
    y = scipy.signal.lfilter([1, 0.4], [1, -0.9, 0.4], np.random.default_rng(0).normal(size=600))[100:]
    return arima(y, (2, 0, 1), (0, 0, 0, 0))


def airline():
    """The coefficients and the noise are about those of the logged air passengers of Box and Jenkins."""
    rng, gap = np.random.default_rng(0), np.zeros(11)
    ma, differences = np.convolve([1, -0.4], [1, *gap, -0.56]), np.convolve([1, -1], [1, *gap, -1])
    months = np.arange(144)
    pattern = 4.8 + 0.01 * months - 0.15 * np.cos(2 * np.pi * months / 12)
    return arima(pattern + scipy.signal.lfilter(ma, differences, rng.normal(0, 0.037, 144)), (0, 1, 1), (0, 1, 1, 12))


def cycle():
    from statsmodels.tsa.api import UnobservedComponents
    from statsmodels.tsa.statespace.initialization import Initialization

    rng = np.random.default_rng(0)
    swings = kalman.simulate(Model(models.Cycle(20, 0.5, damping=0.9), observe.Normal(0.5)), 300, rng=rng).observations
    y = rng.normal(0, 0.2, 300).cumsum() + swings.ravel()

    def level_and_cycle():
        # The start is a rough guess at the period. The peer picks its own, and from there climbs a lower peak.
        return models.Level() + models.Cycle(Unknown(12, low=2), damping=Unknown(0.8))

    def peer():
        model = UnobservedComponents(y, "llevel", cycle=True, stochastic_cycle=True, damped_cycle=True)
        # Left alone it starts even a damped cycle diffuse, which is another model.
        start = Initialization(3, approximate_diffuse_variance=VAGUE_VARIANCE)
        start.set(0, "approximate_diffuse")
        start.set((1, 3), "stationary")
        model.ssm.initialization, model.loglikelihood_burn = start, 1
        return from_vague_start(statsmodels(model), 1)

    return {"kalman": lambda: ours(y, Model(level_and_cycle(), observe.Normal())), "statsmodels": peer}


def factors(count, columns, share_missing):
    """The peer computes no standard errors by default, so ours are not read."""
    from statsmodels.tsa.api import DynamicFactorMQ

    rng = np.random.default_rng(0)
    common = np.column_stack([scipy.signal.lfilter([1], [1, -a], rng.normal(size=200)) for a in (0.8, 0.5)[:count]])
    y = common @ rng.normal(size=(count, columns)) + rng.normal(size=(200, columns)) * rng.uniform(0.5, 1.5, columns)
    y[rng.random(y.shape) < share_missing] = np.nan
    y = (y - np.nanmean(y, axis=0)) / np.nanstd(y, axis=0, ddof=1)  # As the peer would, so both see the same numbers.

    def model():
        return DynamicFactorMQ(pd.DataFrame(y), factor_multiplicities=count, idiosyncratic_ar1=False)

    def peer():
        params = model().fit(disp=False).params
        # EM estimates the first state too, so its parameters are scored by a new model, which starts stationary.
        return lambda: model().loglike(params)

    return {"kalman": lambda: ours(y, Model(models.Factors(count), observe.Normal()), False), "statsmodels": peer}


def non_gaussian(counts):
    """No peer fits these, so the time to match is a Gaussian fit's, and the likelihood to reach is the true model's."""
    import ssfortran

    rng = np.random.default_rng(0)
    signal = 3 + rng.normal(0, 0.05, 300).cumsum() + 0.4 * np.sin(2 * np.pi * np.arange(300) / 12)
    y = rng.poisson(np.exp(signal)).astype(float) if counts else signal + 0.1 * rng.standard_t(4, 300)
    family = observe.Poisson if counts else observe.StudentT
    true = Model(models.Level(0.05**2) + models.Seasonal(12, 0.0), family() if counts else family(scale=0.1))

    def gaussian():
        fortran(np.log(y) if counts else y, [ssfortran.Irregular(), ssfortran.Level(), ssfortran.Seasonal(12)], 12)
        return lambda: kalman.loglik(y, true)

    return {
        "kalman": lambda: ours(y, Model(models.Level() + models.Seasonal(12), family())),
        "ssfortran (Gaussian)": gaussian,
    }


def short_levels():
    import ssfortran

    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.5, (100, 100)).cumsum(axis=1) + rng.normal(size=(100, 100))

    def peer():
        separate = [ssfortran.StructuralModel(series, [ssfortran.Irregular(), ssfortran.Level()]) for series in y]
        return np.array([result.llf for result in ssfortran.fit_many(separate)]) + DIFFUSE_CONSTANT

    return {
        "kalman": lambda: ours(y[..., None], Model(models.Level(), observe.Normal()), shared=False),
        "ssfortran (fit_many)": peer,
    }


def page_views():
    """Three years of the logarithm of a web page's daily views, which fall at weekends, in summer and at New Year."""
    from statsmodels.tsa.api import UnobservedComponents

    rng, days = np.random.default_rng(0), np.arange(1091)
    pattern = np.resize([0.17, 0.18, 0.15, 0.06, -0.38, -0.27, 0.09], len(days))
    week = pattern + scipy.signal.lfilter([1], np.ones(7), rng.normal(0, 0.01, len(days)))
    angle = 2 * np.pi * days / 365.25
    year = 0.1 * np.sin(angle) - 0.08 * np.cos(2 * angle) - 0.4 * np.exp(60 * (np.cos(angle) - 1))
    y = 7.7 + rng.normal(0, 0.04, len(days)).cumsum() + week + year + rng.normal(0, 0.12, len(days))

    def dynamics():
        return models.Level() + models.Seasonal(7) + models.Seasonal(365.25, harmonics=10)

    def peer():
        # Its exact diffuse start loses every digit on these harmonics. Its default start does not.
        model = UnobservedComponents(y, "llevel", seasonal=7, freq_seasonal=[{"period": 365.25, "harmonics": 10}])
        return from_vague_start(statsmodels(model), model.k_states)

    return {"kalman": lambda: ours(y, Model(dynamics(), observe.Normal())), "statsmodels": peer}


def fitting(name, target, build, *arguments):
    return Job(name, target, functools.partial(build, *arguments), maximised=True)


JOBS = [
    Job("fit trend and season to monthly CO2", 2, functools.partial(structural, "co2.csv", True), 1e-4),
    Job("fit a level to the Nile", 1, functools.partial(structural, "nile.csv", False), 1e-4),
    fitting("fit 100 levels of 100 rows, each alone", 1, short_levels),
    fitting("fit ARMA(2, 1), 500 rows", 2, arma),
    fitting("fit the airline model, 144 rows", 2, airline),
    fitting("fit a level and a damped cycle of unknown period, 300 rows", 4, cycle),
    fitting("fit one factor, 10 series, 200 rows", 2, factors, 1, 10, 0.0),
    fitting("fit two factors, 30 series with gaps, 200 rows", 2, factors, 2, 30, 0.1),
    fitting("fit level and season, Poisson, 300 rows", 0.5, non_gaussian, True),
    fitting("fit level and season, Student-t, 300 rows", 0.5, non_gaussian, False),
    fitting("fit level, week and 10 yearly harmonics, 1,091 days", 4, page_views),
]
