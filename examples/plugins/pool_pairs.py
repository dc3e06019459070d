"""An op of another ONNX domain, with a prototype, rules, a constraint and an example."""

from npuforge.plugin import Attribute, Example, Port, Prototype, custom_op


@custom_op(
    "com.example::PoolPairs",
    prototype=Prototype(
        "com.example::PoolPairs",
        inputs=(Port("x", "T"), Port("bias", "T", "optional")),
        outputs=(Port("y", "T"),),
        attributes=(Attribute("scale", "float", 0.5),),
        types={"T": ("float16", "float32")},
    ),
    shape=lambda x, bias: (*x.shape[:-1], x.shape[-1] // 2),
    constraints={"the last axis is even": lambda x, bias: x.shape[-1] % 2 == 0},
    workspace=lambda x, bias: x.nbytes // 2,
    cost=lambda x, bias: x.size / 4000,
    examples=[Example(inputs=[[1.0, 3.0, 5.0, 9.0]], outputs=[[2.0, 7.0]])],
)
def pool_pairs(x, bias, *, scale):
    """The scaled sum of each pair of neighbours."""
    y = (x[..., 0::2] + x[..., 1::2]) * scale
    return y if bias is None else y + bias
