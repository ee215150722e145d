"""Autoregressions and moving averages, of a series or of its differences."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kalman.arrays import MOST_STATES, Array, frozen, whole
from kalman.model.dynamics import Dynamics
from kalman.model.parameters import Unknown, check_parameter, coefficients, holds_unknown, noise, parameter

UNIT_ROOT = 1 - 1e-10
"""A root this near the unit circle is on it, but for the rounding of the coefficients."""


def _count(value: Any) -> int:
    return np.size(value.start if isinstance(value, Unknown) else value)


def _decays(ar: Any) -> bool:
    """Say whether an autoregression is stationary: its partial correlations must all lie between -1 and 1."""
    left = [value / UNIT_ROOT**lag for lag, value in enumerate(np.ravel(ar).tolist(), 1)]
    while left:
        partial = left.pop()
        if abs(partial) >= 1:
            return False
        left = [(a + partial * b) / (1 - partial**2) for a, b in zip(left, reversed(left), strict=True)]
    return True


def _harvey_form(ar: Any, ma: Any, n: int) -> tuple[Array, Array]:
    """Return F, and what a unit shock adds to each of the n states."""
    F, shock = np.eye(n, k=1), np.zeros(n)
    F[: np.size(ar), 0], shock[0], shock[1 : 1 + np.size(ma)] = ar, 1.0, ma
    return F, shock


def _product(plain: Any, seasonal: Any, period: int, sign: int) -> Array:
    """Return c such that 1 + sign c(B) = (1 + sign plain(B)) (1 + sign seasonal(B^period)), from lag 1 on."""
    if not len(seasonal):
        return plain
    first, second = np.ones(len(plain) + 1), np.zeros(len(seasonal) * period + 1)
    first[1:], second[0], second[period::period] = sign * plain, 1.0, sign * seasonal
    return sign * np.convolve(first, second)[1:]


def _response(ar: Array, inputs: list[float]) -> list[float]:
    """Return what an autoregression makes of some inputs, from rest."""
    outputs, terms = list(inputs), [(lag, weight) for lag, weight in enumerate(ar.tolist(), 1) if weight]
    for t in range(len(outputs) if terms else 0):
        for lag, weight in terms:
            if lag <= t:
                outputs[t] += weight * outputs[t - lag]
    return outputs


@dataclass(frozen=True, eq=False)
class ARMA(Dynamics):
    """x[t] = ar[0] x[t-1] + ... + e[t] + ma[0] e[t-1] + ..., where e has variance q. It moves in whole steps."""

    ar: Any = parameter("ar", ())
    ma: Any = parameter("ma", ())
    q: Any = noise()

    def __post_init__(self) -> None:
        check_parameter(self, "ar", ndim=1)
        check_parameter(self, "ma", ndim=1)
        check_parameter(self, "q", "variance")
        whole(self._n, "an ARMA's order", 1, MOST_STATES)

    @property
    def _n(self) -> int:
        return max(_count(self.ar), _count(self.ma) + 1)

    @property
    def names(self) -> list[str]:
        return ["arma", *(f"arma_aux{i}" for i in range(1, self._n))]

    @property
    def signal(self) -> Array:
        return np.eye(1, self._n)

    @property
    def stationary(self) -> bool:
        return _decays(self.ar)

    def discrete_form(self) -> tuple[Array, Array, None]:
        F, shock = _harvey_form(self.ar, self.ma, self._n)
        return F, self.q * (shock[:, None] * shock), None


def _orders(value: Any, name: str, letters: tuple[str, ...]) -> tuple[int, ...]:
    if not isinstance(value, list | tuple | np.ndarray) or np.shape(value) != (len(letters),):
        raise ValueError(f"ARIMA's {name} must be ({', '.join(letters)}), not {value!r}")
    return tuple(whole(x, f"ARIMA's {letter}", 0, MOST_STATES) for x, letter in zip(value, letters, strict=True))


@dataclass(frozen=True, eq=False)
class ARIMA(Dynamics):
    """A series whose differences follow a seasonal ARMA. It moves in whole steps.

    The first d + D period states are the present value and the forecasts that follow it, and start diffuse. The rest
    are the forecasts of the differences from there on, and start stationary. With no differences the state is `ARMA`'s.

    Args:
        order: (p, d, q), the numbers of autoregressive coefficients, of differences and of moving-average coefficients.
        seasonal: (P, D, Q, period), the same at lags of a period.
        q: The variance of the shocks.
        ar: The p coefficients, with the signs of `ARMA`'s. These and the next three are unknown if left out.
        ma: The q coefficients.
        seasonal_ar: The P coefficients.
        seasonal_ma: The Q coefficients.
    """

    order: Any
    seasonal: Any = None
    q: Any = noise()
    ar: Any = coefficients("ar", lambda part, _: (part.order[0],))
    ma: Any = coefficients("ma", lambda part, _: (part.order[2],))
    seasonal_ar: Any = coefficients("ar", lambda part, _: (part.seasonal[0],))
    seasonal_ma: Any = coefficients("ma", lambda part, _: (part.seasonal[2],))

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", _orders(self.order, "order", ("p", "d", "q")))
        if self.seasonal is not None:
            object.__setattr__(self, "seasonal", _orders(self.seasonal, "seasonal", ("P", "D", "Q", "period")))
            whole(self.seasonal[3], "ARIMA's period", 2 * any(self.seasonal[:3]))
        check_parameter(self, "q", "variance")
        (p, _, q), (P, _, Q, _) = self.order, self._seasonal
        for name, count in (("ar", p), ("ma", q), ("seasonal_ar", P), ("seasonal_ma", Q)):
            self._check_coefficients(name, count)
        whole(sum(self._sizes), "the number of an ARIMA's states", 1, MOST_STATES)

    def _check_coefficients(self, name: str, count: int) -> None:
        value = getattr(self, name)
        if value is not None and _count(value) != count:
            raise ValueError(f"ARIMA's {name} must have as many numbers as its order, {count}, but has {_count(value)}")
        if not count:
            object.__setattr__(self, name, ())
        elif value is not None:
            check_parameter(self, name, ndim=1)
            if not holds_unknown(value) and not np.ndim(value):
                object.__setattr__(self, name, frozen(np.full(1, getattr(self, name))))

    @property
    def _seasonal(self) -> tuple[int, ...]:
        return self.seasonal or (0, 0, 0, 0)

    @property
    def _sizes(self) -> tuple[int, int]:
        """The numbers of diffuse and of stationary states."""
        (p, d, q), (P, D, Q, period) = self.order, self._seasonal
        lags = d + D * period
        return lags, max(p + P * period, q + Q * period + 1 - lags)

    @property
    def differences(self) -> Array:
        """The coefficients of (1 - B)^d (1 - B^period)^D, from lag 0 on."""
        _, D, _, period = self._seasonal
        polynomial = np.zeros(self._sizes[0] + 1)
        polynomial[0] = 1.0
        for lag in [1] * self.order[1] + [period] * D:
            polynomial[lag:] = polynomial[lag:] - polynomial[:-lag]
        return polynomial

    @property
    def names(self) -> list[str]:
        lags, rest = self._sizes
        ahead = [f"arima_ahead{step}" for step in range(1, lags)]
        return ["arima", *ahead, *(f"arima_aux{i}" for i in range(1, rest + bool(lags)))]

    @property
    def signal(self) -> Array:
        return np.eye(1, sum(self._sizes))

    @property
    def stationary(self) -> Any:
        lags, rest = self._sizes
        return np.arange(lags + rest) >= lags

    def discrete_form(self) -> tuple[Array, Array, None]:
        (lags, rest), period = self._sizes, self._seasonal[3]
        ar = _product(np.asarray(self.ar), self.seasonal_ar, period, -1)
        ma = _product(np.asarray(self.ma), self.seasonal_ma, period, 1)
        if not lags:
            F, shock = _harvey_form(ar, ma, rest)
            return F, self.q * (shock[:, None] * shock), None
        n, sums = lags + rest, -self.differences[1:]
        F = np.eye(n, k=1)
        F[lags - 1, :lags], F[-1, n - len(ar) :] = sums[::-1], ar[::-1]
        # A shock moves each forecast by the response to it at that horizon.
        of_differences = _response(ar, [1.0, *ma.tolist()] + [0.0] * (n - 1 - len(ma)))
        shock = np.array(_response(sums, of_differences[:lags]) + of_differences[lags:])
        return F, self.q * (shock[:, None] * shock), None
