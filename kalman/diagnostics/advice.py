"""What to try about each finding, given what the model already has."""

from .. import models, observe
from ..inference.job import Job
from ..model.parameters import original

MOTION = models.ConstantVelocity, models.ConstantAcceleration, models.CoordinatedTurn
SERIES = models.Level, models.Trend, models.Seasonal, models.Cycle, models.ARMA, models.ARIMA, models.Factors


def _either(options: list[str]) -> str:
    return "Try " + ", or ".join(options)


class Advice:
    """The advice for one column of a job's observations."""

    def __init__(self, job: Job, column: int) -> None:
        measurement = job.measurement
        sensor = measurement.each(list(range(len(measurement.sensors))))[column]
        self.sensor, self.family = measurement.sensors[sensor], measurement.families[sensor]
        self.parts, self.has_gate = [original(part) for part in job.model.dynamics.parts], job.gate is not None
        self.is_positive = not (job.series.y[:, column] <= 0).any()
        has_slope = any(name.startswith("slope") for name in measurement.structure.names)
        self.is_series = self._has(*SERIES, models.Regression) or (has_slope and not measurement.structure.nonlinear)
        self.has_trend = has_slope or self._has(*MOTION)
        self.arima = next((part for part in self.parts if isinstance(part, models.ARIMA)), None)

    def _has(self, *kinds: type) -> bool:
        return any(isinstance(part, kinds) for part in self.parts)

    def bias(self) -> str:
        """For predictions that run low or high."""
        if not self.is_series:
            order = ["a higher order of motion"] if self._has(models.ConstantVelocity) else []
            return _either([*order, "a state or a control for a steady force or a sensor's bias"])
        if self.arima and not self.has_trend:
            return f"Try one more difference than the order {self.arima.order} has, or a Regression for a mean or drift"
        if self.has_trend:
            return "The slope changes faster than the model allows: try more noise in it, or less damping"
        return "A trend may be missing" if self._has(models.Level) else "A Level or an offset may be missing"

    def autocorrelation(self, lag: int, is_positive: bool) -> str:
        """For errors that are correlated at a lag."""
        if self.arima:
            if lag <= 3:  # Few series need more than this of p or q, and few seasons are shorter.
                return f"Try a larger p or q than in the order {self.arima.order}"
            if self.arima.seasonal and self.arima.seasonal[3] and lag % self.arima.seasonal[3] == 0:
                return f"Try a larger P, D or Q than in the seasonal order {self.arima.seasonal}"
            if self.arima.seasonal:
                return f"Try a larger p or q than in the order {self.arima.order}, or check the period"
            return f"Try a seasonal order, such as seasonal=(0, 1, 1, {lag}), or a larger p or q"
        if lag == 1:
            return "The estimate lags behind the data" if is_positive else "The estimate chases the noise"
        if not self.is_series:
            return "The dynamics may lack an oscillation, or the sensor's errors may persist and need a state"
        memory = "a higher order" if self._has(models.ARMA, models.Factors) else "an ARMA part"
        if self._has(models.Seasonal):
            return f"Check the season's period, harmonics and q, or try {memory}"
        if self._has(models.Cycle):
            return f"Check the cycle's period and damping, or try a season or {memory}"
        return f"A season, a cycle or {memory} may be missing"

    def excess_variance(self) -> str:
        """For errors that are larger than predicted."""
        return "Try NegativeBinomial, or a larger Q" if isinstance(self.sensor, observe.Poisson) else ""

    def changing_variance(self) -> str:
        """For errors whose variance changes along the series."""
        if not self.family.is_gaussian:
            return "Try fitting the early and the late rows apart"
        takes_log = self.is_series and self.is_positive and not self.family.transform
        return _either(["LogNormal"] * takes_log + ["R= or Q= for each row"])

    def outliers(self) -> str:
        """For observations that lie far from the rest."""
        options = ["setting such readings to NaN"]
        if self.has_gate or self.family.has_heavy_tails:
            return _either(options)
        if isinstance(self.sensor, observe.Poisson):
            options.append("NegativeBinomial")
        elif self.family.is_gaussian and not self.family.transform and not self.arima:
            options.append("StudentT")
        return _either([*options, "gate="])

    def breaks(self) -> str:
        """For states that move suddenly."""
        if self.is_series:
            return "Try a Regression on a dummy that starts there"
        return "Try a larger Q= at such rows, or MultipleModels" + " for manoeuvres" * self._has(*MOTION)
