"""A bank of filters: one for each object that is being tracked."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..angles import wrapped
from ..arrays import Array, Indices, finite, floats, frozen, set_writable, sized, whole
from ..hints import Duration, GateLike, MethodLike, Sensors, Values
from ..kernels.packing import DIFFUSE, HEADER
from ..kernels.stream import ROW, TIMED
from ..model.calls import checked_model
from ..model.gaussian import Gaussian
from ..model.model import Model
from ..online.filter import Filter
from ..pickling import register_classes
from .stream import TrackError, TrackStream

LAST_ID = 2**53
"""A saved file holds ids as floats, which are exact up to this."""


class _Naming:
    """Names the track that an error came from. A generator would add a tenth to the time of a small bank."""

    def __init__(self, ids: Indices) -> None:
        self.ids = ids

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, failure: Any, traceback: Any) -> None:
        if kind is TrackError:
            error, place = failure.args
            error.add_note(f"That was in track {self.ids[place]}, and no track has changed.")
            raise error from error.__cause__


class FilterBank:
    """Many tracks under one model, each of which goes as a `Filter` of its own would.

    Every array has a row for each track, in the order of `ids`. A call that raises an error changes no track.

    Args:
        model: A model with no unknown parameters. Its prior, if it has one, gives new tracks their covariance.
        method: As for `kalman.filter`.
        gate: As for `kalman.filter`. Each track has a gate of its own.
    """

    def __init__(self, model: Model, *, method: MethodLike = None, gate: GateLike = None) -> None:
        self._stream = TrackStream(checked_model(model, {}), method, gate)
        self._ids, self._next_id = np.empty(0, np.int64), 0

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return f"<FilterBank: {len(self)} tracks of ({', '.join(self.model.names)})>"

    def add(self, means: ArrayLike, cov: ArrayLike | None = None) -> Indices:
        """Start a track at each row of `means`, shape (k, n), and return their ids, which are never used again.

        `cov` is one covariance for them all, in any form that `Gaussian` takes, or has shape (k, n, n).
        """
        stream, means = self._stream, finite(means, "means")
        means = _as_rows(means, stream.n, "means")
        cov = None if cov is None else floats(cov, "cov")
        covs: Any = [cov]
        if cov is not None and cov.ndim == 3:
            if len(cov) != len(means):
                raise ValueError(f"cov must be one matrix, or one for each of {len(means)} tracks, but has {len(cov)}")
            covs = cov
        rows = np.zeros((len(means), stream.tracks.length))
        if len(means):
            rows[:, stream.counters :] = [self._start(each) for each in covs]
            rows[:, self._means] = means
        ids = np.arange(self._next_id, self._next_id + len(means))
        stream.hold(np.concatenate([stream.rows, rows]))
        self._ids, self._next_id = np.append(self._ids, ids), self._next_id + len(means)
        return ids

    def _start(self, cov: Any) -> Array:
        """Return a packed belief with that covariance, or with the model's own."""
        stream = self._stream
        packed = stream.system.start if cov is None else Gaussian(np.zeros(stream.n), cov).packed
        if packed[DIFFUSE]:
            cure = "Give cov=, or give the model a prior" if cov is None else "Give a large variance in place of inf"
            raise ValueError(f"a new track needs a finite covariance, or no reading would be far from it. {cure}")
        return packed[: stream.tracks.length - stream.counters]

    def remove(self, ids: ArrayLike) -> None:
        """End some tracks."""
        places = self._places(ids)
        self._stream.hold(np.delete(self._stream.rows, places, axis=0))
        self._ids = np.delete(self._ids, places)

    def predict(self, dt: Duration | None = None, u: Values | None = None, **matrices: Any) -> None:
        """Carry every track forward, as `Filter.predict` does. `u` serves them all, or has a row for each."""
        with _Naming(self._ids):
            self._stream.predict(dt, u, matrices)

    def distance(self, z: Values | None, observation: Sensors | None = None, **rows: Any) -> Array:
        """Return the squared Mahalanobis distance of each row of z from each track, shape (tracks, readings)."""
        z = self._readings(z, observation, rows)
        if not len(z):
            return np.empty((len(self), 0))
        with _Naming(self._ids):
            found = self._stream.distances(z, observation, rows)
        if found is None:
            found = np.array([self._alone(place).distance(z, observation, **rows) for place in range(len(self))])
        return found.reshape(len(self), len(z))

    def update(self, ids: ArrayLike, z: Values | None, observation: Sensors | None = None, **rows: Any) -> Indices:
        """Update some tracks, each by its row of z, and return the ids of those whose reading the gate rejected.

        The keywords are those of `Filter.update`, and serve every reading. `R=` may also have shape (k, m, m).
        """
        places, z = self._places(ids), self._readings(z, observation, rows)
        if len(z) != len(places):
            raise ValueError(f"z must have a row for each of {len(places)} ids, but has shape {z.shape}")
        ids = self._ids[places]
        with _Naming(ids):
            return ids[self._stream.update(places, z, observation, rows)] if len(z) else ids

    def _readings(self, z: Any, observation: Any, rows: dict[str, Any]) -> Array:
        """Return readings as shape (k, m). A flat z is one reading, unless each has one element."""
        if (z := floats(z, "z")).ndim == 2:
            return z
        if not z.size:
            return z.reshape(0, 0)
        shared = {name: value[0] if name == "R" and np.ndim(value) == 3 else value for name, value in rows.items()}
        return _as_rows(z, self._stream.convert(None, observation, shared)[0].channel.m, "z")

    def _places(self, ids: Any) -> Any:
        ids = np.asarray(ids).ravel()
        if ids.size and ids.dtype.kind not in "iu":
            raise TypeError(f"ids must be whole numbers, such as bank.ids[mask], but are of the type {ids.dtype}")
        places = self._ids.searchsorted(ids).astype(np.int64, copy=False)
        if np.count_nonzero(is_gone := self._ids.searchsorted(ids, "right") == places):
            raise KeyError(f"there is no track {ids[is_gone][0]}")
        if len(set(places.tolist())) < len(places):
            raise ValueError(f"track {self._ids[np.bincount(places).argmax()]} is named more than once")
        return places

    def _alone(self, place: int) -> Filter:
        """Return a filter that stands where a track does."""
        stream = self._stream
        belief = Gaussian.from_packed(stream.rows[place, stream.counters :].copy(), stream.n)
        live = Filter(self.model, belief, method=stream.engine.method)
        live._stream.state[ROW] = stream.tracks.t
        return live

    @property
    def _means(self) -> slice:
        start = self._stream.counters + HEADER
        return slice(start, start + self._stream.n)

    @property
    def _roots(self) -> Array:
        return self._stream.rows[:, self._means.stop :].reshape(len(self), self._stream.n, self._stream.n)

    @property
    def model(self) -> Model:
        """The model of every track."""
        return self._stream.model

    @property
    def ids(self) -> Indices:
        """The id of each track, oldest first."""
        set_writable(ids := self._ids.copy(), False)
        return ids

    @property
    def mean(self) -> Array:
        """The mean of each track's state, shape (tracks, n)."""
        return frozen(wrapped(self._stream.rows[:, self._means].copy(), self._stream.system.angles))

    @property
    def cov(self) -> Array:
        """Their covariances, shape (tracks, n, n)."""
        return frozen((roots := self._roots).swapaxes(1, 2) @ roots)

    @property
    def std(self) -> Array:
        """Their standard deviations, shape (tracks, n)."""
        return frozen(np.linalg.norm(self._roots, axis=1))

    def members(self) -> dict[str, Any]:
        """Return all that it knows, as plain values."""
        stream = self._stream
        settings = {"model": self.model, "method": stream.engine.method, "gate": stream.engine.gate}
        clock = {"row": stream.tracks.t, "timed": bool(stream.state[TIMED]), "next_id": self._next_id}
        tracks = {"ids": self._ids.astype(float), "means": stream.rows[:, self._means], "roots": self._roots}
        tracks["counters"] = stream.rows[:, : stream.counters]
        return settings | clock | {name: values.copy() for name, values in tracks.items()}

    @classmethod
    def from_members(cls, **members: Any) -> Self:
        """Return the bank that `members` describes."""
        bank = object.__new__(cls)
        bank.__setstate__(members)
        return bank

    def __getstate__(self) -> dict[str, Any]:
        return self.members()

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self._stream = stream = TrackStream(checked_model(saved["model"], {}), saved["method"], saved["gate"])
        stream.keep_counters(sized(saved["counters"], (None, None), "the gates", finite=False).shape[1])
        self._next_id = whole(saved["next_id"], "the next id", 0, LAST_ID)
        ids = sized(saved["ids"], (None,), "the ids")
        n = stream.n
        if not (np.diff(ids, prepend=-1, append=self._next_id) > 0).all() or (ids % 1).any():
            raise ValueError("the ids must be whole numbers in order, below the next one")
        self._ids, rows = ids.astype(np.int64), np.zeros((len(ids), stream.tracks.length))
        rows[:, stream.counters :] = self._start(1.0)
        rows[:, : stream.counters] = sized(saved["counters"], (len(ids), stream.counters), "the gates", finite=False)
        rows[:, self._means] = sized(saved["means"], (len(ids), n), "the means")
        rows[:, self._means.stop :] = sized(saved["roots"], (len(ids), n, n), "the roots").reshape(len(ids), n * n)
        stream.hold(rows)
        stream.tracks.t = whole(saved["row"], "the row", 0, (stream.system.transition.rows or LAST_ID) - 1)
        stream.state[TIMED] = bool(saved["timed"])

    def copy(self) -> Self:
        """Return a bank that goes on from here independently."""
        return copy.copy(self)


def _as_rows(values: Array, width: int, name: str) -> Array:
    """Shape one row, several, or none as (k, width)."""
    if values.ndim < 2 and (width == 1 or values.size in (0, width)):
        return values.reshape(-1, width)
    if values.ndim != 2 or values.shape[1] != width:
        raise ValueError(f"{name} must have shape (k, {width}), but has shape {values.shape}")
    return values


register_classes()
