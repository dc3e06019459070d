"""The transformer library and ONNX Runtime's fused ops, against ONNX Runtime."""

import numpy as np
import pytest

from tests.ops.single_node import Case, const, each, real, whole
from tests.support import assert_same, build, faults, graph, node, run_ort


def several(count, *shape):
    return [real(*shape, seed=seed + 1) for seed in range(count)]


def contrib(op, *inputs, **attributes):
    return Case(f"com.microsoft::{op}", *inputs, **attributes)


GROUPED = real(2, 4, 3, 8), *several(2, 2, 2, 5, 8)
ANGLES = real(12, 4)
TABLES = np.cos(ANGLES), np.sin(ANGLES)
POSITIONS = whole(2, 3, dtype="int64", below=12)


@each(
    [
        Case("Attention", *GROUPED, opset=23),
        Case("Attention", *GROUPED, real(3, 5) > -1, scale=0.2, softcap=1.5, opset=23),
        Case(
            "Attention", *GROUPED, real(2, 1, 3, 7), *several(2, 2, 2, 2, 8), outputs=4,
            qk_matmul_output_mode=3, opset=23,
        ),
        Case("Attention", *GROUPED, None, None, None, np.array([5, 3]), is_causal=1, opset=24),
        Case(
            "Attention", real(2, 3, 16), real(2, 3, 8), real(2, 3, 6), q_num_heads=4,
            kv_num_heads=2, is_causal=1, opset=23,
        ),
        Case("Attention", real(1, 2, 300, 8), *several(2, 1, 1, 900, 8), real(300, 900), opset=23),
        Case("Attention", real(1, 2, 4, 8, times=30), *several(2, 1, 2, 4, 8), opset=23),
        Case("RMSNormalization", real(2, 3, 8), real(3, 8), axis=1, opset=23),
        Case("RotaryEmbedding", real(2, 2, 3, 8), *TABLES, POSITIONS, opset=23),
        Case(
            "RotaryEmbedding", real(2, 3, 24), *TABLES, POSITIONS, num_heads=2,
            rotary_embedding_dim=8, interleaved=1, opset=23,
        ),
        Case(
            "RotaryEmbedding", real(2, 2, 3, 8), *(table[POSITIONS] for table in TABLES), opset=23,
        ),
    ]
)  # fmt: skip
def test_the_library(case):
    case.check()


def test_graph_json_names_the_library_at_its_default_opset():
    nodes = [
        node("norm", "RMSNormalization", "x gain"),
        node("turned", "RotaryEmbedding", "norm cos sin"),
        node("mixed", "Attention", "turned turned norm", attrs={"is_causal": 1}),
        node("y", "SwiGLU", "mixed x"),
    ]
    constants = {"gain": real(8), "cos": TABLES[0][None], "sin": TABLES[1][None]}
    x = real(1, 2, 12, 8)
    built = build(graph({"x": list(x.shape)}, nodes, "y", constants))

    def oracle(*node, **attributes):
        return run_ort(*Case(*node, opset=23, **attributes).model())["out0"]

    norm = oracle("RMSNormalization", x, constants["gain"])
    turned = oracle("RotaryEmbedding", norm, constants["cos"], constants["sin"])
    mixed = oracle("Attention", turned, turned, norm, is_causal=1)
    assert_same(built.run({"x": x}), {"y": mixed / (1 + np.exp(-mixed)) * x}, atol=1e-5)
    assert built.row("mixed")["engine"] == "aicore"


TOKENS, IDS = real(2, 3, 8), whole(2, 3, dtype="int32", below=5)
KEPT = np.int32([[1, 1, 1], [1, 1, 0]])


@each(
    [
        *(contrib(op, TOKENS) for op in ("Gelu", "FastGelu", "QuickGelu")),
        *(contrib(op, TOKENS, real(8)) for op in ("BiasGelu", "FastGelu")),
        Case("LayerNormalization", TOKENS, *several(2, 8), opset=12),
        Case("SimplifiedLayerNormalization", TOKENS, real(8), outputs=2),
        contrib("SkipLayerNormalization", TOKENS, real(3, 8), *several(3, 8)),
        contrib("SkipLayerNormalization", TOKENS, real(2, 3, 8, seed=1), real(8), outputs=4),
        contrib(
            "SkipSimplifiedLayerNormalization", TOKENS, real(1, 3, 8), *several(2, 8), outputs=4,
        ),
        contrib(
            "EmbedLayerNormalization", IDS, KEPT, real(5, 8), real(4, 8), real(2, 8),
            *several(2, 8), KEPT, outputs=3,
        ),
        contrib(
            "EmbedLayerNormalization", IDS, None, real(5, 8), real(6, 8), None, *several(2, 8),
            None, IDS[:1], outputs=2,
        ),
        contrib("FusedMatMul", real(2, 4, 3), real(5, 4), transA=1, transB=1, alpha=0.5),
        contrib(
            "FusedMatMul", real(3, 2, 4), real(5, 2, 4), transBatchA=1, transBatchB=1, transB=1,
        ),
        contrib(
            "FusedGemm", real(3, 4), real(4, 5), real(5), activation="LeakyRelu",
            activation_alpha=0.2,
        ),
        contrib(
            "FusedConv", real(1, 2, 4, 4), real(3, 2, 2, 2), real(3), real(1, 3, 3, 3),
            activation="Relu",
        ),
        contrib(
            "FusedConv", real(1, 2, 4, 4), real(3, 2, 2, 2), activation="Clip",
            activation_params=[0.0, 1.0],
        ),
        contrib("RotaryEmbedding", real(2, 3, 16), POSITIONS, *TABLES),
        contrib("RotaryEmbedding", real(2, 2, 3, 8), np.array([4]), *TABLES, interleaved=1),
        contrib(
            "RotaryEmbedding", real(2, 3, 24), POSITIONS, *TABLES, num_heads=2,
            rotary_embedding_dim=8,
        ),
    ]
)  # fmt: skip
def test_fused_ops(case):
    case.check()


PROJECTED = TOKENS, real(8, 24, times=0.3), real(24)
QKV = several(3, 2, 3, 8)
PAST = several(2, 2, 2, 4, 4)
MASKS = [None, KEPT, np.int32([3, 1]), np.int32([3, 2, 1, 0]), np.int32(real(2, 3, 3) > -1)]


@each(
    [
        *(contrib("Attention", *PROJECTED, mask, num_heads=2) for mask in MASKS),
        contrib(
            "Attention", *PROJECTED, None, np.stack(PAST), num_heads=2, unidirectional=1, outputs=2,
        ),
        contrib("Attention", *PROJECTED, None, None, real(1, 2, 3, 3), num_heads=2),
        contrib(
            "Attention", *PROJECTED, KEPT, num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.3,
            mask_filter_value=-2.0,
        ),
        contrib(
            "QAttention", whole(2, 3, 8), whole(8, 24, dtype="int8") // 2, real(24), const(0.01),
            const(0.01), KEPT, const(120, "uint8"), const(0, "int8"), num_heads=2,
        ),
        *(contrib("MultiHeadAttention", *QKV, real(24), mask, num_heads=2) for mask in MASKS[:3]),
        contrib(
            "MultiHeadAttention", *QKV, real(24), None, real(2, 1, 3, 7), *PAST, num_heads=2,
            unidirectional=1, outputs=3,
        ),
        contrib("MultiHeadAttention", TOKENS, *PAST, real(24), num_heads=2),
    ]
)  # fmt: skip
def test_packed_attention(case):
    case.check()


def test_multi_head_attention_takes_its_inputs_packed():
    expected = run_ort(*contrib("MultiHeadAttention", *QKV, num_heads=2).model())
    packed = np.stack([part.reshape(2, 3, 2, 4) for part in QKV], axis=3)
    for inputs in [packed], [QKV[0], packed[:, :, :, 1:]]:
        (result,) = contrib("MultiHeadAttention", *inputs, num_heads=2).run()
        assert_same({"out0": result}, expected)


def grouped(new, ends, cached, *rest, packed=False, **attributes):
    batch = len(ends)
    parts = [real(batch, new, 64), *several(2, batch, new, 32)]
    parts = [np.concatenate(parts, axis=2), None, None] if packed else parts
    past = several(2, batch, 2, cached, 16)
    lengths = np.int32(ends) - 1, const(max(ends), "int32")
    settings = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3} | attributes
    return contrib("GroupQueryAttention", *parts, *past, *lengths, *rest, **settings)


WIDE_TABLES = np.cos(real(12, 8)), np.sin(real(12, 8))


@each(
    [
        grouped(4, [4, 4], 0),
        grouped(1, [6, 3], 5, *WIDE_TABLES, do_rotary=1),
        grouped(3, [7], 4, *WIDE_TABLES, do_rotary=1, rotary_interleaved=1, packed=True),
        grouped(1, [4, 2], 9),
        grouped(6, [6], 0, local_window_size=2, softcap=2.0, scale=0.4),
        grouped(1, [6], 5, local_window_size=3, smooth_softmax=1),
        grouped(
            2, [6], 4, *WIDE_TABLES, np.array([[7, 2]]), real(1, 1, 2, 6), real(4), do_rotary=1
        ),
        grouped(2, [6], 4, qk_output=1, outputs=4),
        grouped(2, [6], 4, qk_output=2, outputs=4),
        grouped(4, [4], 0, causal=0),
    ]
)
def test_grouped_query_attention(case):
    case.check()


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("Attention", TOKENS, TOKENS, TOKENS, opset=23), "number of its heads"),
        (Case("Attention", real(2, 3, 3, 8), *GROUPED[1:], opset=23), "query heads (3)"),
        (contrib("Attention", *PROJECTED, num_heads=2, do_rotary=1), "do_rotary cannot be"),
        (grouped(1, [2], 1, sliding_window_cache=1), "sliding_window_cache cannot be"),
    ],
    ids=str,
)
def test_an_attention_that_cannot_run_is_refused(case, words):
    (fault,) = faults(case.model()[0])
    assert words in fault.message
