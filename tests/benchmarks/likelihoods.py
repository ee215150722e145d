"""Hold 100 fits to the best likelihood that statsmodels reaches: python tests/benchmarks/likelihoods.py [CASE ...]

Both sides have the same model and the same distribution of the first state, so their log-likelihoods compare with no
constant. A case's number is its seed. The script fails if one of our fits is lower, or says that it has not converged.
"""

import argparse
import contextlib
import sys
import warnings

import numpy as np
import scipy.signal
import statsmodels.api as sm

import kalman
from kalman import Model, models, observe

ARIMA_CASES, FACTOR_CASES = 70, 30
# Far below what would change an inference, and above the rounding in either side's likelihood.
TOLERANCE = 1e-4
# DynamicFactor takes a pass for each parameter in every gradient, so a wider panel would take too long.
MOST_SERIES_FOR_DIFFERENCES = 10
SHARE_MISSING = 0.15


def real_series():
    """Return statsmodels' series by name, each with the period of its season, or 0."""
    macro = sm.datasets.macrodata.load_pandas().data
    co2 = sm.datasets.co2.load_pandas().data.co2.resample("QS").mean().interpolate()
    nino = sm.datasets.elnino.load_pandas().data.iloc[:, 1:].to_numpy().reshape(-1, 3).mean(axis=1)
    return [
        ("sunspots", sm.datasets.sunspots.load_pandas().data.SUNACTIVITY, 0),
        ("Nile", sm.datasets.nile.load_pandas().data.volume, 0),
        ("CO2", co2, 4),
        ("El Niño", nino, 4),
        *[(name, macro[name], 0) for name in ("unemp", "infl", "tbilrate", "realint")],
        *[(f"log {name}", 100 * np.log(macro[name]), 0) for name in ("realgdp", "cpi", "m1")],
    ]


def stable_polynomial(rng, degree):
    """Return a lag polynomial whose roots, a complex pair at times, lie outside the unit circle."""
    inverse_roots = rng.uniform(-0.9, 0.9, degree)
    if degree == 2 and rng.random() < 0.5:
        inverse_roots = inverse_roots[0] * np.exp(np.array([1j, -1j]) * rng.uniform(0, np.pi))
    return np.atleast_1d(np.poly(inverse_roots).real)


def simulated_series(rng, differences, period):
    """Return an ARIMA series. Its orders are drawn apart from those fitted, which are then often too high or low."""
    ar, ma = stable_polynomial(rng, rng.integers(1, 3)), stable_polynomial(rng, rng.integers(0, 3))
    y = scipy.signal.lfilter(ma, ar, rng.normal(size=400))
    if period:
        gap = np.zeros(period - 1)
        y = scipy.signal.lfilter([1, *gap, rng.uniform(-0.7, 0.3)], [1, *gap, -rng.uniform(0.5, 1)], y)
    y = y[-rng.choice([100, 150] if period else [50, 100, 200]) :]
    return y.cumsum() if differences else y


def arima_case(number):
    """Return a name, a series and the orders to fit. Every other series is real."""
    rng = np.random.default_rng(number)
    p, d, q = rng.integers([4, 2, 3]).tolist()
    if number % 2:
        name, period = "simulated", int(rng.choice([0, 0, 0, 4, 12]))
        y = simulated_series(rng, d, period)
    else:
        choices = real_series()
        name, y, period = choices[number // 2 % len(choices)]
        y = np.asarray(y - y.mean(), float)
    seasonal = (*rng.integers(2, size=2).tolist(), 1, period) if period else (0, 0, 0, 0)
    if period:
        p, q = min(p, 2), min(q, 1)
    elif p + q == 0:
        p = q = 1
    # The peer differences the series first, which would widen a gap.
    if d == seasonal[1] == 0 and number % 3 == 0:
        name, y = f"{name} with gaps", np.where(rng.random(len(y)) < SHARE_MISSING, np.nan, y)
    return name, y, (p, d, q), seasonal


def factor_case(number):
    """Return a name, a panel, the number of factors to fit and their order. Every third panel is real."""
    rng = np.random.default_rng(number)
    count, order = 1 + number % 2, 2 if number % 5 == 0 else 1
    if number % 3 == 0:
        changes = sm.datasets.macrodata.load_pandas().data.iloc[:, 2:].diff().to_numpy()[1:]
        first = rng.integers(100)
        name, y = "macrodata", changes[first : first + 100, rng.permutation(12)[: rng.choice([5, 6, 9, 12])]]
        y = (y - y.mean(axis=0)) / y.std(axis=0)
    else:
        columns, true_count = rng.choice([5, 6, 10, 20, 30]), rng.integers(1, 4)
        persistences = rng.uniform(-0.3, 0.95, true_count)
        factors = np.column_stack([scipy.signal.lfilter([1], [1, -a], rng.normal(size=100)) for a in persistences])
        common = factors @ rng.normal(size=(true_count, columns)) * rng.uniform(0.3, 1)
        y = common + rng.normal(size=common.shape) * rng.uniform(0.4, 1.5, columns)
        name, y = "simulated", y * rng.lognormal(0, 0.5, columns)
    if number % 4 < 2:
        name, y = f"{name} with gaps", np.where(rng.random(y.shape) < SHARE_MISSING, np.nan, y)
    return name, y, count, order


def climb(peer, **options):
    """Return the log-likelihood that one of statsmodels' searches reaches, or minus infinity if it breaks down."""
    with contextlib.suppress(np.linalg.LinAlgError):
        return np.nan_to_num(peer.fit(disp=False, cov_type="none", **options).llf, nan=-np.inf)
    return -np.inf


def compare_arima(number):
    name, y, order, seasonal = arima_case(number)
    fit = kalman.fit(y, Model(models.ARIMA(order, seasonal), observe.Normal(0)))
    with warnings.catch_warnings(action="ignore"):
        peer = sm.tsa.SARIMAX(y, order=order, seasonal_order=seasonal, simple_differencing=True)
        best = max(climb(peer, method=method, maxiter=500) for method in ("lbfgs", "nm", "powell"))
    return f"ARIMA{order}{seasonal if seasonal[-1] else ''}, {name}, {len(y)} rows", fit, best


def compare_factors(number):
    name, y, count, order = factor_case(number)
    fit = kalman.fit(y, Model(models.Factors(count, order), observe.Normal()))
    form = {"factor_multiplicities": count, "factor_orders": order, "standardize": False, "idiosyncratic_ar1": False}
    with warnings.catch_warnings(action="ignore"):
        # EM estimates the first state too, so its parameters are scored by a new model, which starts stationary.
        params = sm.tsa.DynamicFactorMQ(y, **form).fit(disp=False, tolerance=1e-8, return_params=True)
        best = sm.tsa.DynamicFactorMQ(y, **form).loglike(params)
        if y.shape[1] <= MOST_SERIES_FOR_DIFFERENCES:
            best = max(best, climb(sm.tsa.DynamicFactor(y, count, order), maxiter=100))
    return f"Factors({count}, {order}), {name}, {y.shape[1]} series", fit, best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=int, default=range(ARIMA_CASES + FACTOR_CASES), help="by default, all")
    cases, failed = parser.parse_args().cases, []
    print("| Case | Model | Our log-likelihood | Above statsmodels' by | Fault |\n|--:|---|--:|--:|---|")
    for number in cases:
        name, fit, best = (compare_arima if number < ARIMA_CASES else compare_factors)(number)
        checks = {
            "lower": fit.loglik >= best - TOLERANCE,
            "not converged": fit.converged,
            "nothing to compare with": np.isfinite(best),
        }
        faults = ", ".join(fault for fault, passed in checks.items() if not passed)
        print(f"| {number} | {name} | {fit.loglik:.4f} | {fit.loglik - best:.4f} | {faults} |", flush=True)
        if faults:
            failed.append(number)
    if failed:
        sys.exit(f"{len(failed)} of {len(cases)} cases failed: {failed}")
    print(f"All {len(cases)} fits converged, and none is below statsmodels'.")


if __name__ == "__main__":
    main()
