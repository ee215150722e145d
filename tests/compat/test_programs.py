"""Whole filterpy programs run with a changed import, give filterpy's numbers, and convert."""

import subprocess
import sys

import filterpy.common
import filterpy.kalman
import numpy as np
import pytest
from filterpy_cases import IS_OLD, agree, loop, run, untimed  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

import kalman
from kalman import compat

EITHER = pytest.mark.parametrize("switched", [False, True])
OURS = {
    *("KalmanFilter", "ExtendedKalmanFilter", "IMMEstimator", "MMAEFilterBank"),
    *("predict", "update", "predict_steadystate", "update_steadystate", "batch_filter", "rts_smoother"),
    *("Q_discrete_white_noise", "Q_continuous_white_noise"),
}


def test_every_name_imports_and_is_ours_or_filterpys_own():
    names = {name: value for module in (filterpy.common, filterpy.kalman) for name, value in vars(module).items()}
    for name, theirs in names.items():
        if name in OURS:
            assert getattr(compat, name).__module__.startswith("kalman.")
        elif not name.startswith("_"):
            assert getattr(compat, name) is theirs
    defined = {name for name, value in names.items() if str(getattr(value, "__module__", "")).startswith("filterpy.")}
    assert defined - {"logpdf", "compare_kf", "copy_states", "repr_string"} == set(compat.__all__) <= set(dir(compat))
    with pytest.raises(ImportError, match="ParticleFilter"):
        from kalman.compat import ParticleFilter  # noqa: F401


def test_our_own_filters_do_not_import_filterpy():
    script = (
        "import sys; from kalman.compat import KalmanFilter, ExtendedKalmanFilter; print('filterpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_the_box_tracker_gives_filterpys_numbers():
    ours, theirs = run("boxes", True).tracks, run("boxes", False).tracks
    assert len(ours) == 3 and type(ours[0].kf) is compat.KalmanFilter
    for a, b in zip(ours, theirs, strict=True):
        assert_array_equal(a.readings, b.readings)
        assert_allclose(a.means, b.means, rtol=1e-9)
        assert_allclose(a.covariances, b.covariances, rtol=1e-9)


@EITHER
def test_the_box_tracker_converts(switched):
    program = run("boxes", switched)
    for track in program.tracks:
        kf = program.new_filter(track.first_box)
        agree(kalman.filter(track.readings, kalman.from_filterpy(kf)), track.means, track.covariances)
        result = kalman.compare(track.readings, kf)
        assert result.max_difference < 1e-8 and list(result.trials) == ["filter", "smoother"]
        assert ("kalman.compat's" in str(result)) == switched


def test_the_robot_gives_filterpys_numbers():
    ours, theirs = run("robot", True), run("robot", False)
    assert isinstance(ours.ekf, compat.ExtendedKalmanFilter) and np.ptp(np.array(ours.means)[:, 2]) > 6
    for name in ("means", "covariances", "scores"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9, err_msg=name)


@EITHER
def test_the_robot_converts(switched):
    program = run("robot", switched)
    ekf, functions = program.Robot(), {"Hx": program.sighting, "HJacobian": program.sighting_jacobian}
    rows = {"times": program.times, "u": program.controls, "context": program.landmarks}
    model = kalman.from_filterpy(ekf, **functions, residual=program.residual, u=program.controls[0])
    estimate = kalman.filter(program.readings, model, method="extended", **rows)
    agree(estimate, program.means, program.covariances)
    assert_allclose(estimate.loglik, sum(program.scores), rtol=1e-9)
    result = kalman.compare(program.readings, ekf, **functions, residual=program.residual, **rows)
    assert result.max_difference < 1e-9 and result.against == "ExtendedKalmanFilter"
    assert not ekf.x.any() and np.array_equal(ekf.F, np.eye(3))


def test_the_radar_gives_filterpys_numbers():
    ours, theirs = run("radar", True), run("radar", False)
    assert np.ptp(ours.readings[:, 1]) > 6
    for name in ("means", "covariances", "smoothed"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7, err_msg=name)
    assert_array_equal(ours.saver.x, ours.means)


@EITHER
def test_the_radar_converts(switched):
    program = run("radar", switched)
    ukf, method = program.new_filter(), kalman.Unscented(0.1, 2.0, -1.0)
    model = kalman.from_filterpy(ukf)
    agree(kalman.filter(program.readings, model, method=method), *loop(ukf, program.readings), 1e-7)
    result = kalman.compare(program.readings, ukf)
    assert list(result.trials) == ["filter", "smoother"] and result.against == "UnscentedKalmanFilter"
    assert (result.max_difference > 1e-7) == ("leave out Q" in str(result)) == IS_OLD
    if not IS_OLD:
        assert_allclose(kalman.smooth(program.readings, model, method=method).mean, program.smoothed, rtol=1e-7)
