"""Runs a network in a Loop around a standard deviation, and finds a node that causes a wait."""

import numpy as np
from support import check, chosen_device, counted, make_model, reference

import hotloop

# The count of elements comes from Shape and ReduceProd, as exporters write std().
DENOISER = make_model(
    """
    denoiser (float[1, 8, height, width] noisy) => (float[1, 8, height, width] clean)
    <int64 rounds = {4}, bool always = {1}, float one = {1}> {
        clean = Loop (rounds, always, noisy) <body =
            round (int64 index, bool go, float[] image) => (bool go_on, float[] better) {
                mean = ReduceMean (image)
                centred = Sub (image, mean)
                squares = Mul (centred, centred)
                total = ReduceSum (squares)
                shape = Shape (image)
                elements = ReduceProd <keepdims = 0> (shape)
                count = Cast <to = 1> (elements)
                freedom = Sub (count, one)
                variance = Div (total, freedom)
                deviation = Sqrt (variance)
                normal = Div (centred, deviation)
                features = Conv <pads = [1, 1, 1, 1]> (normal, filters)
                noise = Tanh (features)
                scaled = Mul (noise, deviation)
                better = Sub (image, scaled)
                go_on = Identity (go)
            }>
    }
    """,
    filters=(8, 8, 3, 3),
)

# Two ways to sum the positive values. In the first, a size depends on the data, and the host waits
# for it if the list could be long.
SELECTING = make_model("""
    selecting (float[n] values) => (float[1] total) <float zero = {0}> {
        is_positive = Greater (values, zero)
        [select] positive = Compress (values, is_positive)
        total = ReduceSum (positive)
    }
""")
MASKING = make_model("""
    masking (float[n] values) => (float[1] total) <float zero = {0}> {
        is_positive = Greater (values, zero)
        positive = Where (is_positive, values, zero)
        total = ReduceSum (positive)
    }
""")


def main(device: str) -> None:
    random = np.random.default_rng(1)
    image = {"noisy": random.random((1, 8, 16, 16), np.float32)}
    values = {"values": random.normal(size=70_000).astype(np.float32)}

    for label, model, feed in [
        ("four rounds", DENOISER, image),
        ("Compress", SELECTING, values),
        ("Where", MASKING, values),
    ]:
        session = hotloop.Session(model, device=device)
        session.run(feed)  # The first call compiles.
        with counted(label, ["graph_launches", "host_waits", "bytes_out"], session):
            results = session.run(feed)
        check(results, reference(model, feed))

    report = hotloop.Session(SELECTING, device=device).explain(values, seconds=0).to_dict()
    for wait in report["waits"]:
        print(f'The host waits at the node "{wait["node"]}" ({wait["operator"]})')


if __name__ == "__main__":
    main(chosen_device(__doc__))
