"""Fourier transforms. A last axis of 1 holds real numbers, and one of 2 complex numbers."""

import math
from math import prod

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape, ShapeError, normalize_axis
from engines.ops.matmul import Inputs, Outputs
from engines.ops.operands import Operand, require_rank, require_single, single_int, with_dim
from engines.ops.rules import all_inputs, differ, require_positive, require_shape


def _numbers(signal: Array) -> Array:
    return signal[..., 0] if signal.shape[-1] == 1 else signal[..., 0] + 1j * signal[..., 1]


def _parts(spectrum: Array) -> Array:
    return np.stack([spectrum.real, spectrum.imag], axis=-1)


def _forward(numbers: Array, length: int, axis: int, onesided: int) -> Array:
    return _parts((np.fft.rfft if onesided else np.fft.fft)(numbers, length, axis))


def _check_parts(signal: Operand, onesided: int, inverse: int = 0) -> None:
    allowed = (1, 2) if not onesided else (2,) if inverse else (1,)
    if all(differ(signal.shape[-1], parts) for parts in allowed):
        wanted = " or ".join(
            f"{parts} ({'real' if parts == 1 else 'complex'})" for parts in allowed
        )
        raise ShapeError(
            f"with onesided={onesided}, the last axis must have size {wanted}, "
            f"not {signal.shape[-1]}"
        )


class Fourier(Op):
    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        shape = outputs[0].shape
        return 3 * prod(shape) * math.log2(max(*shape, 2))


@op
class DFT(Fourier):
    """The discrete Fourier transform along an axis, or its inverse."""

    axis: int = -2
    """Since opset 20 an input, which takes precedence."""
    inverse: int = 0
    onesided: int = 0

    def infer_shape(
        self, signal: Value, length: Value | None = None, axis: Value | None = None
    ) -> Shape:
        require_rank(signal, "the input", 2)
        _check_parts(signal, self.onesided, self.inverse)
        parts = 1 if self.onesided and self.inverse else 2
        if axis is not None and not axis.known:
            same = length is None and not self.onesided
            return *(signal.shape[:-1] if same else (UNKNOWN,) * (signal.rank - 1)), parts
        along, size = self._settings(signal, length, axis)
        size = size // 2 + 1 if self.onesided and not self.inverse else size
        return *with_dim(signal.shape[:-1], along, size), parts

    def compute(
        self, signal: Array, length: Array | None = None, axis: Array | None = None
    ) -> Array:
        along, size = self._settings(signal, length, axis)
        if not self.inverse:
            return _forward(_numbers(signal), size, along, self.onesided)
        if self.onesided:
            return np.fft.irfft(_numbers(signal), size, along)[..., None]
        return _parts(np.fft.ifft(_numbers(signal), size, along))

    def _settings(
        self, signal: Operand, length: Operand | None, axis: Operand | None
    ) -> tuple[int, int]:
        rank = len(signal.shape)
        along = normalize_axis(self.axis if axis is None else single_int(axis, "axis"), rank)
        if along == rank - 1:
            raise ShapeError("the last axis holds real and imaginary parts, and is not a signal")
        size = signal.shape[along]
        if length is not None:
            size = single_int(length, "dft_length")
        elif self.onesided and self.inverse:
            size = 2 * (size - 1)
        require_positive("the length of the transform", size)
        return along, size


@op
class STFT(Fourier):
    """The Fourier transform of each frame of a signal."""

    onesided: int = 1

    def infer_shape(self, *inputs: Operand | None) -> Shape:
        signal, step, window, _ = all_inputs(inputs, 4)
        # PyTorch leaves out the last axis of a real signal, and ONNX Runtime takes that.
        require_rank(signal, "the signal", 2, 3)
        if len(signal.shape) == 3:
            _check_parts(signal, self.onesided)
        step, length = self._framing(*inputs)
        require_shape(window, "the window", (length,))
        spare = signal.shape[1] - length
        if spare is not UNKNOWN and spare < 0:
            raise ShapeError(f"a frame of {length} is longer than the signal of {signal.shape[1]}")
        frames = UNKNOWN if step is UNKNOWN else spare // step + 1
        return signal.shape[0], frames, length // 2 + 1 if self.onesided else length, 2

    def compute(self, *inputs: Array | None) -> Array:
        signal, _, window, _ = all_inputs(inputs, 4)
        self.infer_shape(*inputs)
        step, length = self._framing(*inputs)
        # In float32, a faint bin can cancel to 0 + 0j, and its phase, atan(0 / 0), is then NaN.
        numbers = _numbers(np.atleast_3d(signal).astype(np.float64))
        frames = np.lib.stride_tricks.sliding_window_view(numbers, length, 1)[:, ::step]
        return _forward(frames if window is None else frames * window, length, 2, self.onesided)

    def _framing(self, *inputs: Operand | None) -> tuple[int, int]:
        signal, step, window, length = all_inputs(inputs, 4)
        if length is not None:
            size = single_int(length, "frame_length")
        else:
            size = signal.shape[1] if window is None else prod(window.shape)
        stride = single_int(step, "frame_step")
        require_positive("frame_step", stride)
        require_positive("the length of a frame", size)
        return stride, size


@op
class MelWeightMatrix(Op):
    """Make the triangular filters that turn a spectrum into mel bands."""

    output_datatype: str = "float32"
    unit = "scalar"

    def infer_dtype(self, *_: Value) -> str:
        return self.output_datatype

    def infer_shape(self, *inputs: Operand) -> Shape:
        for setting in inputs:
            require_single(setting, "each input")
        bands, length, rate = (single_int(setting, "each input") for setting in inputs[:3])
        require_positive("dft_length", length)
        require_positive("sample_rate", rate)
        return length // 2 + 1, bands

    def compute(self, *inputs: Array) -> Array:
        lines, _ = self.infer_shape(*inputs)
        bands, length, rate, *edges = (setting.item() for setting in inputs)
        low, high = 2595 * np.log10(1 + np.array(edges) / 700)
        mels = low + np.arange(bands + 2) * ((high - low) / (bands + 2))
        corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
        start, peak, end = corners[:-2], corners[1:-1], corners[2:]
        line = np.arange(lines)[:, None]
        rising = (line - start) / np.maximum(peak - start, 1)
        falling = (end - line) / np.maximum(end - peak, 1)
        return np.where(line == peak, 1, np.where(line < peak, rising, falling).clip(min=0))
