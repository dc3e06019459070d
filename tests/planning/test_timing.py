"""The timing model keeps to the physics of its target."""

import numpy as np
import pytest

from engines.timing.tiling import Cube, Product, choose_tiling
from tests.planning.shapes import CHIP, halves, profile_of
from tests.support import build, node, toolchain

TARGET = toolchain().targets["ascend310p3"]


def product(m, k, n):
    model = halves({"x": [m, k]}, [node("y", "MatMul", "x w")], "y", {"w": [k, n]})
    return profile_of(model, **CHIP).kernels[-1]


def test_a_kernel_is_bound_by_compute_memory_or_launch():
    square, thin, tiny = product(2048, 2048, 2048), product(1, 8192, 8192), product(4, 4, 4)
    assert [row["bound"] for row in (square, thin, tiny)] == ["compute", "memory", "launch"]
    assert square["time_us"] > 2 * 2048**3 / 69.5e6
    assert 0.5 < square["utilization"] < 1 and thin["utilization"] < 0.01
    assert thin["time_us"] > 2 * 8192**2 / 207e3
    assert (square["cores"], tiny["cores"]) == (8, 1)


@pytest.mark.parametrize("name", toolchain().targets)
def test_tiles_fit_the_buffers_and_never_beat_the_peak(name):
    target, rng = toolchain().targets[name], np.random.default_rng(0)
    for dtype in target.cube_macs:
        cube = Cube.of(target, dtype)
        for _ in range(40):
            repeats, m, k, n = (int(2 ** rng.uniform(0, top)) for top in (5, 13, 13, 13))
            tiling = choose_tiling(Product(repeats, m, k, n, k * cube.item), cube)
            rows, depth, columns = tiling.tile
            assert 2 * rows * depth * cube.item <= target.l0a_kib * 1024
            assert 2 * columns * depth * cube.item <= target.l0b_kib * 1024
            assert 4 * rows * columns <= target.l0c_kib * 1024
            assert 1 <= tiling.cores <= target.cube_cores and min(tiling.passes) >= 1
            assert tiling.cycles * tiling.cores * target.cube_macs[dtype] >= repeats * m * k * n


def test_depthwise_and_image_convolutions_pay_for_their_padding():
    def use_of_the_cube(channels, filters, group):
        nodes = [node("y", "Conv", "x w", attrs={"group": group, "pads": [1] * 4})]
        weights = {"w": [filters, channels // group, 3, 3]}
        built = build(halves({"x": [8, channels, 32, 32]}, nodes, "y", weights), **CHIP)
        cost = built.program.gears[0].submodels[0].plan.tasks[-1].cost
        return cost.useful_us / cost.compute_us / TARGET.cube_efficiency

    assert use_of_the_cube(64, 64, 1) == pytest.approx(1)
    assert use_of_the_cube(64, 64, 64) == pytest.approx(1 / 16)
    assert use_of_the_cube(3, 64, 1) == pytest.approx(27 / 48)


def test_a_lookup_loads_only_its_rows():
    model = halves({}, [node("y", "Gather", "table ids")], "y", {"table": [100_000, 512]})
    model["inputs"] = [{"name": "ids", "dtype": "int32", "shape": [4]}]
    assert profile_of(model).kernels[0]["memory_bytes"] == 16 + 2 * 4 * 1024


@pytest.mark.parametrize(("rows", "stays"), [(1024, True), (65536, False)])
def test_activations_stay_in_l2_whole_or_in_slices(rows, stays):
    nodes = [node(f"t{i + 1}", "Neg", f"t{i}") for i in range(3)]
    model, size = halves({"t0": [rows, 1024]}, nodes, "t3"), rows * 2048

    def traffic(*disabled):
        names = ["fuse_reductions", "fuse_elementwise", *disabled]
        kernels = profile_of(model, **CHIP, disable_passes=names).kernels
        assert len(kernels) == 3
        return sum(row["memory_bytes"] for row in kernels)

    assert traffic() == 2 * size
    assert traffic("slice_for_l2") == (2 * size if stays else 6 * size - (64 << 20))


@pytest.mark.parametrize(("side", "slowdown"), [(16, 1), (2048, 2)])
def test_concurrent_tasks_share_the_cores(side, slowdown):
    def latency(names):
        nodes = [node(name, "MatMul", "x w", stream_label=name) for name in names]
        model = halves({"x": [side, side]}, nodes, " ".join(names), {"w": [side, side]})
        return build(model, disable_passes=["all"]).summary.estimated_latency_us

    assert latency("ab") == pytest.approx(slowdown * latency("a"), rel=0.03)


def test_concurrent_tasks_share_the_bandwidth():
    nodes = [
        node("a", "MatMul", "x w", stream_label="a"),
        node("b", "Neg", "big", stream_label="b"),
    ]
    model = halves({"x": [1, 8192], "big": [1 << 25]}, nodes, "a b", {"w": [8192, 8192]})
    profile = profile_of(model, **CHIP)
    assert {row["start_us"] for row in profile.kernels} == {0}
    assert profile.estimated_latency_us >= sum(row["memory_us"] for row in profile.kernels)


def test_the_report_says_which_target_is_calibrated():
    model = halves({"x": [4]}, [node("y", "Neg", "x")], "y")
    calibrated = [t for t in toolchain().targets if build(model, target=t).summary.calibrated]
    assert calibrated == ["ascend310p3"]
