"""Kernels that take the place of those that `onnx.reference` gets wrong. Slow to import."""

from itertools import combinations
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun
from onnx.reference.ops.aionnxml import op_svm_classifier

from engines.ir.dtypes import Array

_MOST_SWEEPS = 100


class SequenceInsert(OpRun):
    """Theirs takes the position past the end for the first."""

    def _run(self, held: list[Array], tensor: Array, position: Array | None = None) -> Any:
        at = len(held) if position is None else position.item()
        if not -len(held) <= at <= len(held):
            raise ValueError(f"position {at} is outside a sequence of {len(held)} tensors")
        return ([*held[:at], tensor, *held[at:]],)


class Normalizer(OpRun):
    """Theirs divides by the largest magnitude, not the largest value, and takes no single row."""

    op_domain = "ai.onnx.ml"

    def _run(self, x: Array, norm: str = "MAX") -> Any:
        rows = x.astype(np.float32)
        if norm == "MAX":
            divisor = rows.max(axis=-1, keepdims=True)
        elif norm in ("L1", "L2"):
            divisor = np.linalg.norm(rows, int(norm[1]), axis=-1, keepdims=True)
        else:
            raise ValueError(f"the norm is '{norm}', and must be MAX, L1 or L2")
        return (rows / np.where(divisor == 0, 1, divisor),)


class SVMClassifier(op_svm_classifier.SVMClassifier):
    """Theirs has wrong probabilities for three classes or more."""

    op_domain = "ai.onnx.ml"

    def _probabilities(self, scores: Array, count: int) -> Array:
        attrs: Any = self._svm.atts
        beats = np.zeros((count, count))
        chances = 1 / (1 + np.exp(scores.astype(np.float64) * attrs.prob_a + attrs.prob_b))
        for (first, second), chance in zip(combinations(range(count), 2), chances, strict=True):
            beats[first, second] = np.clip(chance, 1e-7, 1 - 1e-7)
            beats[second, first] = 1 - beats[first, second]
        return _coupled(beats).astype(scores.dtype)


def _coupled(beats: Array) -> Array:
    """Each class's probability from those of the pairs. It stops as early as LIBSVM does."""
    count = len(beats)
    weights = np.diag((beats**2).sum(axis=0)) - beats * beats.T
    shares = np.full(count, 1 / count)
    for _ in range(max(_MOST_SWEEPS, count)):
        if np.abs(weights @ shares - shares @ weights @ shares).max() < 0.005 / count:
            break
        for index in range(count):
            excess = weights[index] @ shares - shares @ weights @ shares
            shares[index] -= excess / weights[index, index]
            shares /= shares.sum()
    return shares


MENDED = [Normalizer, SequenceInsert, SVMClassifier]
