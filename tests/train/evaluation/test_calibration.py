from dataclasses import astuple

import numpy as np
import pytest

from train.evaluation.calibration import calibration_of


def test_errors_of_opposite_sign_do_not_cancel():
    found = calibration_of([0.9, 0.2, 0.8, 0.1], np.array([1.0, 0.5, 0.4, 0.0]), [True, True, False, False])
    assert astuple(found) == pytest.approx((0.7, 0.25, 0.5, 0.5, (0.1 + 0.8 + 0.8 + 0.1) / 4, "subject"))


def test_confidence_that_comes_true_has_no_error():
    right = np.array([1, 0, 0, 0] * 5 + [1, 1, 1, 0] * 5)
    found = calibration_of([0.25] * 20 + [0.75] * 20, right, right)
    assert (found.error, found.cider_less_confident, found.cider_more_confident) == (0, 0.25, 0.75)
