"""Running a job from start to end. A smoother's gate has hindsight."""

from typing import Any

from ..arrays import Array
from . import passes
from .job import Job, Outcome, has_hindsight, with_verdict

REPRODUCED = 1e-6
"""A job that is run again must give the same log-likelihood to this share, or some function has changed."""


def require_reproduced(loglik: float, again: float, rows: int) -> None:
    """Refuse a second run over so many rows whose log-likelihood is not the first's."""
    if abs(again - loglik) > REPRODUCED * (rows + abs(loglik)):
        raise ValueError("the model's functions no longer give what they did when this estimate was made")


def _verdict(job: Job, known: Outcome | None) -> tuple[Any, Any]:
    from .hindsight import judge

    return judge(job) if known is None else (known.rejected, known.jumps)


def infer(job: Job, wanted: tuple[str, ...] = ("state",), full: bool = True, known: Outcome | None = None) -> Outcome:
    """Run a job, as `passes.run` does. `known` is an earlier outcome of it, whose searches need not be repeated."""
    searched = (known.approximation, known.turned) if known else ()
    if has_hindsight(job):
        rejected, jumps = _verdict(job, known)
        outcome = passes.run(with_verdict(job, rejected, jumps), wanted, full, *searched)
        outcome = outcome._replace(rejected=rejected, jumps=jumps)
    else:
        outcome = passes.run(job, wanted, full, *searched)
    if known:
        require_reproduced(known.loglik, outcome.loglik, len(job.series))
    return outcome


def sample(job: Job, count: int, rng: Any, known: Outcome | None = None, pins: bool = False) -> Array:
    """Draw paths of the state, as `passes.draw` does. `known` is an earlier outcome of smoothing the job."""
    if has_hindsight(job._replace(smooth=True)):
        job = with_verdict(job, *_verdict(job, known))
    return passes.draw(job, count, rng, known and known.approximation, pins)
