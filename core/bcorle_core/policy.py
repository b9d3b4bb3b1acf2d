"""Inference on a bundle: its feature encoder, ONNX Runtime session and action selector."""

import os
from typing import NamedTuple

import numpy as np

from bcorle_core.actions import ActionSelector
from bcorle_core.bundle import Bundle
from bcorle_core.errors import InputError
from bcorle_core.features import FeatureEncoder
from bcorle_core.history import DAY, HISTORY_COLUMNS
from bcorle_core.money import get_minor_per_major

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import

import onnxruntime

INPUT_NAMES = ("features", "history", "lambda", "remaining")
OUTPUT_NAMES = ("q", "supported", "paid")
OPTIONAL_OUTPUT_NAMES = ("reward", "outcomes")
"""The outcome model's one-step predictions. Format 1 policies and experiments have neither."""
_MAX_BATCH_ROWS = 1024  # keeps the network's intermediate arrays in cache


class ActionScores(NamedTuple):
    """Each is [N, actions]."""

    q: np.ndarray
    supported: np.ndarray
    paid: np.ndarray
    """The expected cost of the action today, in minor units: its face value, unless paid on redemption."""


class Policy:
    def __init__(self, bundle: Bundle) -> None:
        self.manifest = manifest = bundle.manifest
        self.encoder = FeatureEncoder(manifest.features)
        self.minor_per_major = get_minor_per_major(manifest.currency)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self.selector = ActionSelector(manifest.amounts, manifest.tried, manifest.temperature)
            self._session = onnxruntime.InferenceSession(bundle.network, options, providers=["CPUExecutionProvider"])
            probe = self.score_actions(
                np.zeros((2, self.encoder.width)), np.zeros((2, len(HISTORY_COLUMNS))), np.zeros(2), np.ones(2)
            )
            manifest.table.get_curve().find_mixture(manifest.average)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"Policy {manifest.version} does not run ({error}). Train it again.") from error
        if any(part.shape != (2, len(manifest.amounts)) or not np.isfinite(part).all() for part in probe):
            raise InputError(
                f"Policy {manifest.version} does not return a finite value for each action. Train it again."
            )

    def score_actions(
        self, features: np.ndarray, history: np.ndarray, lambdas: np.ndarray, remaining: np.ndarray
    ) -> ActionScores:
        """Encoded features [N, width], history [N, COLUMNS], λ [N], and the remaining budget [N] in minor units."""
        return ActionScores(*self._run(OUTPUT_NAMES, (features, history, lambdas, remaining)))

    @property
    def has_outcomes(self) -> bool:
        return len(self._session.get_outputs()) > len(OUTPUT_NAMES)

    def predict_rewards(self, features: np.ndarray, history: np.ndarray) -> np.ndarray | None:
        """[N, actions]: the visit's expected reward, or None unless `has_outcomes`."""
        zeros = np.zeros(len(features))
        return self._run(("reward",), (features, history, zeros, zeros))[0] if self.has_outcomes else None

    def predict_outcomes(self, features: np.ndarray, history: np.ndarray) -> np.ndarray:
        """[N, channels, actions]: every channel of the outcome model. Requires `has_outcomes`."""
        zeros = np.zeros(len(features))
        return self._run(("outcomes",), (features, history, zeros, zeros))[0]

    def _run(self, output_names: tuple[str, ...], inputs: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        if len(inputs[0]) > _MAX_BATCH_ROWS:
            chunks = [slice(start, start + _MAX_BATCH_ROWS) for start in range(0, len(inputs[0]), _MAX_BATCH_ROWS)]
            outputs = [self._run(output_names, tuple(array[chunk] for array in inputs)) for chunk in chunks]
            return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]
        feed = {
            name: array.astype(np.float32, "C", copy=False) for name, array in zip(INPUT_NAMES, inputs, strict=True)
        }
        return list(self._session.run(output_names, feed))

    def get_affordable_mask(self, history: np.ndarray, remaining: np.ndarray) -> np.ndarray:
        return self.selector.get_affordable_mask(
            remaining, self.manifest.calendar.episode_days - 1 - history[:, DAY].astype(np.int64)
        )

    def compute_probabilities(
        self,
        features: np.ndarray,
        history: np.ndarray,
        lambdas: np.ndarray,
        remaining: np.ndarray,
        explore: float = 0.0,
    ) -> np.ndarray:
        """[N, actions]: the probability of each action, for the inputs of `score_actions`."""
        q, supported, _ = self.score_actions(features, history, lambdas, remaining)
        return self.selector.compute_probabilities(q, supported, self.get_affordable_mask(history, remaining), explore)
