"""The work space of one pass or one stream. What lasts between calls is in a packed state, and not here."""

from .._compiled.structs import Struct
from .._compiled.views import Integers, Matrix, Vector
from .belief import Belief
from .diffuse import DiffuseWork
from .functions import Function, Linearisation
from .history import History
from .least_squares import LeastSquares
from .outputs import Output
from .records import Records
from .sensors import Sensors
from .transition import Transition


class Scratch(Struct):
    """A filter at row t."""

    t: int
    started: bool
    """False until the first row, which the prior describes with no prediction."""
    transition: Transition
    sensors: Sensors
    belief: Belief
    before: Belief
    """The belief before the last prediction."""
    prior: Belief
    """If given, the belief before the last update."""
    trial: Belief
    site_trial: Belief
    before_iterating: Belief

    may_be_steady: bool
    steady: bool
    """Whether the covariance has stopped changing, so that a row like the last need only move the mean."""
    last_dt: float
    last_constant: float

    solution: LeastSquares
    diffuse_work: DiffuseWork
    keeps_start: bool
    """Whether each δ is to stand for the same part of the first state throughout, and never be renewed."""
    alike_from: int
    """From this row on, none tells vastly more of some state than the rows before it did."""

    # Each of these is used only if it is given.
    dynamics: Linearisation
    noises: Function
    """The functions that give some part's Q."""
    around: Matrix
    """The states at which to linearise."""
    rotations: Integers
    anchor: Vector
    """The state's `angles` if it has a rotation, and the mean before the update in hand."""
    jumps: Matrix
    """The standard deviations of extra noise that enters each row."""
    stalls: int
    """How many iterated updates have not converged."""
    is_disputed: bool
    """Whether the last update took a reading for an outlier on the word of perhaps just one other."""

    state: Output
    signal: Output
    predicted: Output
    predicted_signal: Output
    records: Records
    history: History
    stream: "Stream"  # type: ignore[name-defined]  # noqa: F821
