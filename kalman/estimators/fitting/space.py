"""The space in which a search for the unknowns of multiple models moves: each mode's own, and the transition's."""

import math
from typing import Any

import numpy as np

from ...arrays import Array
from ...data.steps import shortest_step_of
from ...fitting.coordinates import Single
from ...fitting.space import Space
from ...fitting.starts import largest_counts, typical
from ...inference.series import Series
from .parameters import ParameterisedModes

QUARTER = math.pi / 2


class Share(Single):
    """A probability that lies the share sin² z of the way between its bounds. Its information is the same at any z."""

    def __init__(self, low: Any, high: Any) -> None:
        self.allowed, self.low, self.width = (low, high), low, high - low

    def numbers(self, z: Any) -> Any:
        return self.low + self.width * np.sin(z) ** 2

    def slopes(self, z: Array) -> Array:
        return self.width * np.sin(2 * z)

    def locate(self, numbers: Array) -> Array:
        return np.arcsin(np.sqrt(np.clip((numbers - self.low) / self.width, 0.0, 1.0)))

    def edges(self, z: Array) -> Array:
        return QUARTER * np.round(z / QUARTER)

    def limit(self, z: float, sign: int) -> tuple[float, float]:
        fold = math.floor(z / QUARTER) + (sign > 0)
        return fold * QUARTER, self.allowed[fold % 2]


class ModesSpace(Space):
    """Coordinates for multiple models. Its numbers end with the remainders, so that those get errors and intervals.

    In a row of the transition, each free probability is a `Share` of what those before it have left.

    Attributes:
        typical: The typical numbers.
    """

    parameterised: ParameterisedModes

    def __init__(self, parameterised: ParameterisedModes, data: list[Series]) -> None:
        self.parameterised, self.size, self.typical = parameterised, parameterised.size, parameterised.initial(1.0)
        pairs = list(zip(parameterised.modes, parameterised.places, strict=True))
        for mode, places in pairs:
            self.typical[places] = typical(mode, data)
        step = shortest_step_of(data)
        self._modes = [(Space(mode, self.typical[own], step, largest_counts(mode, data)), own) for mode, own in pairs]
        self._chain = chain = slice(parameterised.first_of_transition, self.size)
        low, high = np.zeros((2, self.size))
        for parameter in parameterised.free:
            low[parameter.span], high[parameter.span] = parameter.low, parameter.high
        self._sums = np.zeros((len(parameterised.rows), self.size))
        for row, (span, total) in zip(self._sums, parameterised.rows, strict=True):
            row[span], high[span] = 1.0, total
        self._shares = Share(low[chain], high[chain])
        self._later = [(k, span, total) for span, total in parameterised.rows for k in range(span.start + 1, span.stop)]

        self.noises, self.variances, self.is_unbounded = np.zeros((3, self.size), bool)
        self.starts = [self.inside(self.locate(self.typical)) for _ in range(2)]
        for space, own in self._modes:
            self.noises[own], self.variances[own] = space.noises, space.variances
            self.is_unbounded[own], self.starts[0][own] = space.is_unbounded, space.starts[0]

    def numbers(self, z: Array) -> Array:
        numbers = np.empty(self.size)
        for space, own in self._modes:
            numbers[own] = space.numbers(z[own])
        numbers[self._chain] = self._shares.numbers(z[self._chain])
        for k, span, total in self._later:
            numbers[k] *= max(1 - sum(numbers[span.start : k].tolist()) / total, 0.0)
        return self.parameterised.extended(numbers)

    def jacobian(self, z: Array) -> Array:
        jacobian, chain = np.zeros((self.size, self.size)), self._chain
        for space, own in self._modes:
            jacobian[own[:, None], own] = space.jacobian(z[own])
        jacobian[chain, chain] = np.diag(self._shares.slopes(z[chain]))
        for k, span, _ in self._later:
            jacobian[k] = -(math.sin(z[k]) ** 2) * jacobian[span.start : k].sum(axis=0) + jacobian[k] * math.prod(
                math.cos(earlier) ** 2 for earlier in z[span.start : k].tolist()
            )
        return np.concatenate([jacobian, -self._sums @ jacobian])

    def locate(self, numbers: Array) -> Array:
        z, shares = np.empty(self.size), numbers.copy()
        for space, own in self._modes:
            z[own] = space.locate(numbers[own])
        for k, span, total in self._later:
            left = 1 - numbers[span.start : k].sum() / total
            shares[k] = numbers[k] / left if left > 0 else 0.0
        z[self._chain] = self._shares.locate(shares[self._chain])
        return z

    def edges(self, z: Array) -> Array:
        edges = self._shares.edges(z)
        for space, own in self._modes:
            edges[own] = space.edges(z[own])
        return edges

    def own_coordinate(self, k: int) -> Any:
        for space, own in reversed(self._modes):
            if k in own:
                return space.own_coordinate(own.tolist().index(k))
        if k >= self.size or any(k == later for later, _, _ in self._later):
            return None
        return Share(*np.array(self._shares.allowed)[:, k - self._chain.start].tolist())
