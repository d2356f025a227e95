"""A Gaussian process that predicts a figure for settings that have not been simulated."""

import numpy as np

from simkit.whatif.statistics import Floats
from simkit.whatif.workloads.jobs import Flags

_PROPOSALS = 10
_JITTER = 1e-7
# The prior mean and spread of the logarithms of the amplitude, the noise and each length scale.
_AMPLITUDE, _NOISE, _LENGTH = (0.0, 1.0), (-1.5, 1.0), (-0.3, 0.9)


class Surrogate:
    """Settings are points in the unit cube. A mean of a few replications stands in for the mean of
    all, and since cases share their random numbers, its error is much the same for neighbours."""

    def __init__(self, is_ordered: Flags, rng: np.random.Generator) -> None:
        self._is_ordered, self._rng = is_ordered, rng
        self._usual, self._spread = np.array([_AMPLITUDE, _NOISE, *[_LENGTH] * len(is_ordered)]).T
        self._logs = self._usual

    def fit(self, points: Floats, values: Floats, unknown: Floats) -> None:
        """`unknown` is 1/n less 1/all for a mean of n replications. Each call tunes the scales."""
        self._points, self._middle = points, float(values.mean())
        self._scale = float(values.std()) or 1.0
        targets = (values - self._middle) / self._scale
        steps = self._rng.normal(0, 0.5, (_PROPOSALS, len(self._logs)))
        steps *= self._rng.random(steps.shape) < 0.5
        steps[0] = 0
        logs = self._logs + steps
        gaps = self._gaps(points, points)
        near = _matern(gaps, logs)
        is_same = ~gaps.any(axis=-1)
        noise = np.minimum.outer(unknown, unknown) * (1 + near + 0.1 * is_same)
        amplitudes, noises = np.exp(2 * logs[:, :2]).T[:, :, None, None]
        covariances = amplitudes * near + self._trend(points, points) + noises * noise
        factors = np.linalg.cholesky(covariances + _JITTER * np.eye(len(points)))
        whitened = np.linalg.solve(factors, targets[None, :, None])[..., 0]
        misfits = 0.5 * (whitened**2).sum(1) + np.log(factors.diagonal(0, 1, 2)).sum(1)
        best = np.argmin(misfits + 0.5 * (((logs - self._usual) / self._spread) ** 2).sum(1))
        self._logs, self._whitened = logs[best], whitened[best]
        self._inverse = np.linalg.inv(factors[best])

    def predict(self, points: Floats, less: int | None = None) -> tuple[Floats, Floats]:
        """Means and standard deviations, or those of each point less the point at that place."""
        weights = self._covariance(points, self._points) @ self._inverse.T
        variances = np.exp(2 * self._logs[0]) + 1 + (self._slopes(points) ** 2).sum(1)
        middle = self._middle
        if less is not None:
            shared = self._covariance(points, points[less : less + 1])[:, 0]
            variances, middle = variances + variances[less] - 2 * shared, 0.0
            weights = weights - weights[less]
        deviations = np.sqrt(np.maximum(variances - (weights**2).sum(1), _JITTER))
        return weights @ self._whitened * self._scale + middle, deviations * self._scale

    def _covariance(self, left: Floats, right: Floats) -> Floats:
        near = _matern(self._gaps(left, right), self._logs[None])[0]
        return np.asarray(np.exp(2 * self._logs[0]) * near + self._trend(left, right))

    def _gaps(self, left: Floats, right: Floats) -> Floats:
        """Squared, along each key. Choices with no order are all equally far apart."""
        gaps = (left[:, None] - right[None]) ** 2
        return np.where(self._is_ordered, gaps, 0.1 * (gaps > 0))

    def _slopes(self, points: Floats) -> Floats:
        return np.asarray(2 * (points - 0.5) * self._is_ordered)

    def _trend(self, left: Floats, right: Floats) -> Floats:
        return 1 + self._slopes(left) @ self._slopes(right).T


def _matern(gaps: Floats, logs: Floats) -> Floats:
    """Of smoothness 3/2, since waits and costs have corners. One matrix for each set of scales."""
    distances = np.sqrt(3 * np.moveaxis(gaps @ np.exp(-2 * logs[:, 2:]).T, -1, 0))
    return np.asarray((1 + distances) * np.exp(-distances))
