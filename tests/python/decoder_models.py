"""Small decoders, with their cache in each of the spellings that exporters use."""

import numpy as np
from onnx import TensorProto, helper

from bench.zoo.graphs import Graph

HEADS, HEAD_WIDTH, WORDS = 4, 16, 50
WIDTH = HEADS * HEAD_WIDTH


def ints(*values):
    return np.array(values, np.int64)


def by_head(g, x):
    return g("Transpose", g("Reshape", x, ints(0, 0, -1, HEAD_WIDTH)), perm=[0, 2, 1, 3])


def merged(g, x):
    return g("Reshape", g("Transpose", x, perm=[0, 2, 1, 3]), ints(0, 0, -1))


def size(g, x, axis):
    return g("Gather", g("Shape", x), np.array(axis))


def bias(g):
    """Hides later tokens, and those that the mask hides."""
    total, one = size(g, "attention_mask", 1), np.array(1)
    queries = g("Range", g("Sub", total, size(g, "input_ids", 1)), total, one)
    earlier = g(
        "LessOrEqual", g("Range", np.array(0), total, one), g("Unsqueeze", queries, ints(1))
    )
    shown = g("Unsqueeze", g("Cast", "attention_mask", to=TensorProto.BOOL), ints(1, 2))
    return g("Where", g("And", earlier, shown), np.float32(0), np.float32(-1e30))


def with_concat(g, q, k, v, pasts, presents):
    k, v = (
        g("Concat", past, by_head(g, new), axis=2, outputs=[present])
        for past, new, present in zip(pasts, (k, v), presents, strict=True)
    )
    scores = g("MatMul", by_head(g, q), g("Transpose", k, perm=[0, 1, 3, 2]))
    return merged(g, g("MatMul", g("Softmax", g("Add", scores, bias(g))), v))


def with_group_query_attention(g, q, k, v, pasts, presents):
    lengths = g("ReduceSum", "attention_mask", ints(1), keepdims=0)
    last = g("Cast", g("Sub", lengths, ints(1)), to=TensorProto.INT32)
    total = g("Cast", size(g, "attention_mask", 1), to=TensorProto.INT32)
    angles = np.arange(64)[:, None] * 0.5 ** np.arange(HEAD_WIDTH // 2)
    tables = (wave(angles).astype(np.float32) for wave in (np.cos, np.sin))
    q = g("Concat", q, g("Neg", q), axis=2)
    y = g(
        "com.microsoft:GroupQueryAttention",
        *(q, k, v, *pasts, last, total, *tables),
        outputs=[f"mixed{len(g.nodes)}", *presents],
        num_heads=2 * HEADS,
        kv_num_heads=HEADS,
        do_rotary=1,
    )
    return g("Add", *(g("Slice", y, ints(at), ints(at + WIDTH), ints(2)) for at in (0, WIDTH)))


def with_multi_head_attention(g, q, k, v, pasts, presents):
    op, outputs = "com.microsoft:MultiHeadAttention", [f"mixed{len(g.nodes)}", *presents]
    return g(op, q, k, v, "", "", bias(g), *pasts, outputs=outputs, num_heads=HEADS)


def with_attention(g, q, k, v, pasts, presents):
    outputs, heads = [f"mixed{len(g.nodes)}", *presents], {"q_num_heads": HEADS}
    return g("Attention", q, k, v, bias(g), *pasts, outputs=outputs, kv_num_heads=HEADS, **heads)


SPELLINGS = {
    "Concat": with_concat,
    "GroupQueryAttention": with_group_query_attention,
    "MultiHeadAttention": with_multi_head_attention,
    "Attention": with_attention,
}
PASTS = [f"past_key_values.{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]
PRESENTS = [name.replace("past_key_values", "present") for name in PASTS]


def decoder(spelling, declared_width=HEAD_WIDTH):
    """Two layers. From `input_ids`, `attention_mask` and PASTS to `logits` and PRESENTS."""
    g, rng = Graph(), np.random.default_rng(0)

    def weights(rows, columns):
        return (rng.standard_normal((rows, columns)) / rows**0.5).astype(np.float32)

    x = g("Gather", weights(WORDS, WIDTH) * 7, "input_ids")
    for at in (0, 2):
        parts = (g("MatMul", x, weights(WIDTH, WIDTH)) for _ in "qkv")
        x = g("Add", x, SPELLINGS[spelling](g, *parts, PASTS[at : at + 2], PRESENTS[at : at + 2]))
    g("MatMul", x, weights(WIDTH, WORDS), outputs=["logits"])

    info = helper.make_tensor_value_info
    inputs = [info("input_ids", TensorProto.INT64, ["batch", "tokens"])]
    inputs += [info("attention_mask", TensorProto.INT64, ["batch", "total"])]
    inputs += [
        info(name, TensorProto.FLOAT, ["batch", HEADS, "past", declared_width]) for name in PASTS
    ]
    outputs = [info(name, TensorProto.FLOAT, None) for name in ["logits", *PRESENTS]]
    graph = helper.make_graph(g.nodes, spelling, inputs, outputs, g.weights)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
