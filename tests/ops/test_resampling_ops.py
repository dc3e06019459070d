"""Resizing, warping, detection and spectra against ONNX Runtime."""

from itertools import product

import numpy as np

from tests.ops.single_node import Case, const, each, positive, real, whole

IMAGE = real(2, 2, 6, 9)
NOTHING = const([], "float32")
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]


def resize(scales=None, sizes=None, roi=None, transform="half_pixel", image=IMAGE, **attributes):
    given = [each and const(each) for each in (roi, scales, sizes)]
    return Case("Resize", image, *given, coordinate_transformation_mode=transform, **attributes)


@each(
    [
        *(
            resize(transform=transform, mode=mode, **size)
            for transform, mode in product(TRANSFORMS, ["nearest", "linear", "cubic"])
            for size in ({"scales": [1, 1, 1.7, 0.6]}, {"sizes": [2, 2, 1, 14]})
        ),
        *(
            resize(sizes=[2, 2, 4, 6], transform=transform, nearest_mode=rounding)
            for transform in ("half_pixel", "asymmetric")
            for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        ),
        *(
            resize([1, 1, 0.4, 1.5], mode=mode, antialias=1, exclude_outside=outside)
            for mode, outside in product(["linear", "cubic"], [0, 1])
        ),
        resize([1, 1, 2.0, 2.0], mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
        *(
            resize(sizes=[7, 7], axes=[3, 2], keep_aspect_ratio_policy=policy, mode="linear")
            for policy in ("not_larger", "not_smaller")
        ),
        *(
            resize(
                sizes=[2, 2, 5, 4], roi=[0, 0, 0.2, -0.3, 1, 1, 1.2, 0.8], mode=mode,
                transform="tf_crop_and_resize", extrapolation_value=7.0,
            )
            for mode in ("nearest", "linear")
        ),
        resize([1, 1, 2.0, 3.0], image=whole(1, 2, 3, 3)),
        resize([1, 1, 1.5, 2.0, 0.5], image=real(1, 2, 4, 3, 4), mode="linear"),
        Case("Resize", IMAGE, None, np.float32([1, 1, 2, 0.7])),
        Case("Resize", IMAGE, NOTHING, NOTHING, np.array([2, 2, 3, 20]), opset=11),
        Case(
            "Resize", IMAGE, NOTHING, const([1, 1, 2.0, 0.5]), opset=11,
            coordinate_transformation_mode="tf_half_pixel_for_nn",
        ),
        *(
            case
            for mode in ("nearest", "linear")
            for case in (
                Case("Resize", IMAGE, const([1, 1, 0.6, 2.5]), opset=10, mode=mode),
                Case("Upsample", IMAGE, const([1, 1, 2, 1.5]), opset=9, mode=mode),
                Case("Upsample", IMAGE, scales=[1.0, 1.0, 3.0, 1.5], opset=7, mode=mode),
            )
        ),
    ]
)  # fmt: skip
def test_resizing(case):
    case.check()


@each(
    [
        *(
            Case(
                "GridSample", IMAGE, real(2, 7, 8, 2, times=1.5), mode=mode, padding_mode=padding,
                align_corners=align,
            )
            for mode, padding, align in product(
                ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1]
            )
        ),
        Case("GridSample", IMAGE, real(2, 3, 4, 2), mode="bicubic", opset=16),
        Case("GridSample", real(1, 2, 3, 4, 5), real(1, 2, 2, 3, 3)),
        Case("AffineGrid", real(2, 2, 3), const([2, 1, 3, 4])),
        Case("AffineGrid", real(1, 3, 4), np.array([1, 1, 2, 3, 4]), align_corners=1),
    ]
)  # fmt: skip
def test_warping(case):
    case.check()


REGIONS = np.float32([[0, 0, 8, 5], [1.3, 2.2, 4.9, 4.1], [-4, -3, 12, 9], [3, 3, 3, 3]])
IMAGES = np.array([0, 1, 1, 0])
BOXES, SCORES = positive(2, 40, 4, times=4), positive(2, 3, 40).round(1)


@each(
    [
        *(
            Case(
                "RoiAlign", IMAGE, REGIONS, IMAGES, output_height=2, output_width=3, mode=mode,
                sampling_ratio=ratio, spatial_scale=0.8, opset=opset,
            )
            for mode, ratio, opset in product(["avg", "max"], [0, 2], [10, 16])
        ),
        Case("RoiAlign", IMAGE, REGIONS[:0], IMAGES[:0], opset=16),
        Case(
            "MaxRoiPool", IMAGE, np.c_[IMAGES, REGIONS].astype("float32"), pooled_shape=[2, 3],
            spatial_scale=0.5, opset=11,
        ),
        *(
            Case(
                "NonMaxSuppression", BOXES, SCORES, *map(const, settings), center_point_box=centred,
            )
            for centred in (0, 1)
            for settings in [([7], [0.3], [0.9]), ([2**62], [0.5]), ([3],), ()]
        ),
    ]
)  # fmt: skip
def test_detection(case):
    case.check()


@each(
    [
        Case("DFT", real(2, 8, 3, 1), opset=17),
        Case("DFT", real(2, 6, 2), const(8), inverse=1),
        Case("DFT", real(2, 8, 3, 1), np.array(5), np.array(1), onesided=1),
        Case("DFT", real(2, 5, 2), onesided=1, inverse=1),
        Case("STFT", real(2, 40, 1), const(5), positive(16)),
        Case("STFT", real(2, 40), const(5), positive(16)),
        Case("STFT", real(1, 40, 2), np.array(7), None, np.array(8), onesided=0),
        Case("MelWeightMatrix", np.array(20), *map(const, (128, 16000, 60.0, 7600.0))),
    ]
)
def test_spectra(case):
    case.check()
