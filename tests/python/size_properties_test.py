"""Random models whose sizes come from their inputs, each run on several values in one session.

NumPy is the judge. HOTLOOP_TEST_SEEDS=first:end chooses other seeds.
"""

import os
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import numpy_helper
from text_models import load, normal, parse

SEEDS = range(*map(int, os.environ.get("HOTLOOP_TEST_SEEDS", "0:60").split(":")))
INT64 = np.iinfo(np.int64)
SMALL = [0, 1, -1, 2, 3, -7]
EDGES = [*SMALL, 2**31 - 1, -(2**31), 2**32 + 1, 2**62, -(2**62), INT64.max, INT64.min]


def model_of(text, constants):
    model = parse(text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    return model


def quotient(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Each defines {y}, and has its meaning on Python's integers.
ARITHMETIC = {
    "{y} = Add({a}, {b})": lambda a, b: a + b,
    "{y} = Sub({a}, {b})": lambda a, b: a - b,
    "{y} = Mul({a}, {b})": lambda a, b: a * b,
    "{y} = Div({a}, {b})": quotient,
    "{y} = Mod({a}, {b})": lambda a, b: a % b if b else 0,
    "{y} = Min({a}, {b})": min,
    "{y} = Max({a}, {b})": max,
    "{y} = Neg({a})": lambda a, _: -a,
    "{y} = Abs({a})": lambda a, _: abs(a),
    "{y}c = Less({a}, {b})  {y} = Where({y}c, {b}, {a})": max,
    "{y}c = Equal({a}, {b})  {y} = Cast<to = 7>({y}c)": lambda a, b: int(a == b),
    "{y}c = Cast<to = 6>({a})  {y} = Cast<to = 7>({y}c)": lambda a, _: (a + 2**31) % 2**32 - 2**31,
}


@pytest.mark.parametrize("seed", SEEDS)
def test_sizes_wrap_as_tensors_do(seed, device):
    rng = random.Random(seed)
    constants = {name: rng.choice(EDGES) for name in ("c", "d")}
    names, steps = ["p", "q", "n", *constants], []
    for index in range(6):
        operands = {"a": rng.choice(names[-3:] + names), "b": rng.choice(names), "y": f"v{index}"}
        steps.append((rng.choice(list(ARITHMETIC)), operands))
        names.append(operands["y"])
    # The results decide a shape, so the host computes them.
    text = f"""g (int64[1] p, int64[1] q, float[N] x) => (int64[] y) {{
        n = Shape(x)  {"  ".join(line.format(**operands) for line, operands in steps)}
        all = Concat<axis = 0>(v2, v3, v4, v5)  sizes = Mod(all, prime)
        block = ConstantOfShape(sizes)  y = Shape(block)
    }}"""
    vectors = {name: [value] for name, value in (constants | {"prime": 1009}).items()}
    session = load(model_of(text, vectors), device)
    for choices in (SMALL, EDGES, EDGES, SMALL, EDGES, EDGES):
        known = constants | {"p": rng.choice(choices), "q": rng.choice(choices)}
        known["n"] = rng.randrange(5)
        for line, operands in steps:
            exact = ARITHMETIC[line](known[operands["a"]], known[operands["b"]])
            known[operands["y"]] = (exact + 2**63) % 2**64 - 2**63
        y = session.run({"p": [known["p"]], "q": [known["q"]], "x": normal(known["n"])})["y"]
        assert y.tolist() == [known[f"v{index}"] % 1009 for index in range(2, 6)], known


# Each cuts the matrix x down to `count` along one axis, in a way of its own.
CUTS = {
    "v0 = Slice(x, zero, count, {axis})": None,
    "n = Shape(x)  s = Gather(n, {axis})  less = Sub(count, s)  p = Concat<axis = 0>(zero, less)"
    "  v0 = Pad(x, p, , {axis})": None,
    "end = Squeeze(count)  at = Range(naught, end, step)  v0 = Gather<axis = {index}>(x, at)": None,
    "v0 = CenterCropPad<axes = [{index}]>(x, count)": "centre",
}


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(1, keepdims=True)


# Each takes a matrix to a matrix.
USES = {
    "{y} = Slice({x}, back, far, zero, back)": lambda x: x[::-1],
    "{y} = Slice({x}, back, far, one, back)": lambda x: x[:, ::-1],
    "{y} = Slice({x}, one, back, one)": lambda x: x[:, 1:-1],
    "{y} = Transpose({x})": np.transpose,
    "{y} = Tile({x}, twice)": lambda x: np.tile(x, (1, 2)),
    "{y} = Pad({x}, border)": lambda x: np.pad(x, [(1, 0), (0, 1)]),
    "{y} = Concat<axis = 0>({x}, {x})": lambda x: np.concatenate([x, x]),
    "{y} = Softmax({x})": softmax,
    "{y} = ReduceSum({x}, one)": lambda x: x.sum(1, keepdims=True),
    "{y}m = ReduceMax({x}, zero)  {y} = Relu({y}m)": lambda x: x.max(0, keepdims=True, initial=0),
    "{y} = CumSum<reverse = 1>({x}, step)": lambda x: x[:, ::-1].cumsum(1)[:, ::-1],
    "{y} = CumSum<exclusive = 1>({x}, naught)": lambda x: x.cumsum(0) - x,
    "{y} = Trilu({x})": np.triu,
    "{y}t = Transpose({x})  {y} = MatMul({x}, {y}t)": lambda x: x @ x.T,
    '{y} = Einsum<equation = "ij,ik->jk">({x}, {x})': lambda x: x.T @ x,
    "{y} = Resize({x}, , double)": lambda x: x.repeat(2, 1),
    "{y}k = Shape<start = 1>({x})  {y}, {y}i = TopK({x}, {y}k)": lambda x: -np.sort(-x),
    "{y}f = Flatten<axis = 0>({x})  {y} = Tanh({y}f)": lambda x: np.tanh(x.reshape(1, x.size)),
}
CONSTANTS = {"zero": [0], "one": [1], "back": [-1], "far": [INT64.min], "naught": 0, "step": 1}
CONSTANTS |= {"twice": [1, 2], "border": [1, 0, 0, 1], "double": np.float32([1, 2])}


@pytest.mark.parametrize("seed", SEEDS)
def test_axes_that_another_operator_has_emptied(seed, device):
    rng = random.Random(seed)
    axis, cut, uses = rng.randrange(2), rng.choice(list(CUTS)), rng.sample(list(USES), 3)
    lines = [cut.format(axis=["zero", "one"][axis], index=axis)]
    lines += [use.format(x=f"v{index}", y=f"v{index + 1}") for index, use in enumerate(uses)]
    text = f"g (float[R, C] x, int64[1] count) => (float[] v3) {{ {'  '.join(lines)} }}"
    session = load(model_of(text, CONSTANTS), device)
    for count in rng.sample([0, 0, 1, 2, 3], 5):
        x = normal(rng.randint(3, 5), rng.randint(3, 5))
        start = (x.shape[axis] - count) // 2 if CUTS[cut] == "centre" else 0
        expected = x.astype(float).take(np.arange(start, start + count), axis)
        for use in uses:
            expected = USES[use](expected)
        y = session.run({"x": x, "count": [count]})["v3"]
        assert y.shape == expected.shape
        assert_allclose(y, expected, rtol=1e-3, atol=1e-4)
