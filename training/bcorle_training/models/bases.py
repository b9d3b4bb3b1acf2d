"""Fixed basis functions: curves over the actions, and bins of the gap in days between two visits."""

import numpy as np

_MAX_GAP_BINS = 7
_MAX_RAMPS = 6
_MAX_DEGREE = 12
_DIMINISHING_RETURNS = 1.2  # the prior's log ratio of the first slope to the last


def get_amount_step(amounts: np.ndarray) -> int:
    """The greatest common divisor of the face values, which every spend is a multiple of. 1 if all are 0."""
    return int(np.gcd.reduce(amounts)) or 1


def get_action_positions(amounts: np.ndarray) -> np.ndarray:
    """[A] in [-1, 1]: the mean of scaled face value and scaled rank, so that a few large amounts do not dominate."""
    ranks = np.linspace(-1, 1, len(amounts))
    return np.asarray((np.interp(amounts, amounts[[0, -1]], [-1, 1]) + ranks) / 2 if np.ptp(amounts) else ranks)


def make_polynomial_basis(points: np.ndarray, count: int) -> np.ndarray:
    """[curves, points]: up to `count` orthogonal polynomials of unit root mean square, from degree 0."""
    scaled = np.interp(points, points[[0, -1]], [-1, 1])
    basis, triangle = np.linalg.qr(np.polynomial.legendre.legvander(scaled, min(count, len(points)) - 1))
    return np.asarray((basis * np.sign(triangle.diagonal())).T * np.sqrt(len(points)))


def make_contrast_basis(amounts: np.ndarray, is_ordered: bool) -> np.ndarray:
    """[curves, A]: zero-mean contrasts between actions, each scaled by its prior standard deviation.

    On a grid they are polynomials whose scale decays with the degree, which favours smooth curves without excluding
    steps. Offers are exchangeable, so their contrasts span all actions at one scale.
    """
    if is_ordered:
        basis = make_polynomial_basis(get_action_positions(amounts), _MAX_DEGREE + 1)[1:]
        return np.asarray(basis / np.arange(1, len(basis) + 1)[:, None])
    helmert = np.linalg.qr(np.column_stack([np.ones(len(amounts)), np.tri(len(amounts), len(amounts) - 1, -1)]))[0]
    return np.asarray(helmert.T[1:] * np.sqrt(len(amounts) / (len(amounts) - 1)))


def make_ramp_basis(amounts: np.ndarray) -> np.ndarray:
    """[curves, A]: centred, non-decreasing curves that together rise by 1."""
    steps = np.diff(get_action_positions(amounts)) / 2
    midpoints = np.cumsum(steps) - steps / 2
    knots = np.linspace(midpoints[0], midpoints[-1], min(_MAX_RAMPS, len(steps)))
    slopes = np.array([np.interp(midpoints, knots, row) * steps for row in np.eye(len(knots))])
    curves = np.cumsum(np.pad(slopes, ((0, 0), (1, 0))), axis=1)
    return np.asarray(curves - curves.mean(axis=1, keepdims=True))


def make_monotone_basis(amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ramps [curves, A], and the linear map [curves, curves] from a network's outputs to their log weights.

    The log weights are a polynomial with decaying terms: an effect's size, then where it rises, then how steeply.
    The step from an amount of 0 to any coupon is often the largest, so it has an independent weight.
    """
    curves = make_ramp_basis(amounts)
    degrees = np.arange(len(curves))
    curves *= np.exp((degrees.mean() - degrees) * _DIMINISHING_RETURNS / len(degrees))[:, None]
    log_weight_map = make_polynomial_basis(degrees, len(degrees)) * 0.5 ** (degrees[:, None] - 1).clip(0)
    if amounts[0] == 0:
        has_coupon = (amounts > 0) - np.mean(amounts > 0)
        curves, log_weight_map = np.vstack([curves, has_coupon / 4]), np.pad(log_weight_map, (0, 1))
        log_weight_map[-1, -1] = 2
    return curves, log_weight_map


def get_gap_bin_ends(horizon: int) -> np.ndarray:
    """The last gap, in days, of each bin: single days first, then geometrically longer spans up to `horizon`."""
    if horizon <= _MAX_GAP_BINS:
        return np.arange(1, max(horizon, 1) + 1)
    return np.maximum(np.geomspace(1, horizon, _MAX_GAP_BINS).round().astype(int), np.arange(1, _MAX_GAP_BINS + 1))


def count_days_per_bin(days: np.ndarray, bin_ends: np.ndarray) -> np.ndarray:
    """[N, bins]: how many of the next `days` [N] days fall in each gap bin."""
    return np.diff(np.clip(days[:, None], 0, np.append(0, bin_ends)), axis=1)
