"""Batches, threads, the tail of the latencies, and what `explain` makes of each."""

import tempfile
from collections.abc import Iterator
from functools import partial
from statistics import median

import numpy as np
import onnx

import hotloop
from bench.scenarios.stage import Result, Stage, feed_of, once
from bench.workers import Worker

_POSITIONS = """<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[] y) {
    [positions] at = NonZero (x)
    y = Gather (x, at)
}"""


def batching(stage: Stage) -> Iterator[Result]:
    session, batch = stage.session("lstm"), feed_of("lstm_b500")
    feeds = [{"input": row[None]} for row in batch["input"]]
    many, one = (
        stage.median(partial(session.run_many, feeds)),
        stage.median(partial(session.run, batch)),
    )
    note = f"{many:.0f} against {one:.0f} us"
    yield Result("`run_many` of 500 LSTM samples over one batch of 500", many / one, 2, note=note)


def threads(stage: Stage) -> Iterator[Result]:
    one, eight = (
        stage.from_cpp("googlenet", "--callers", callers, "--seconds", 5 * stage.seconds)[
            "calls_per_s"
        ]
        for callers in (1, 8)
    )
    note = f"{eight:.0f} against {one:.0f} calls a second"
    yield Result("`googlenet`: eight C++ threads over one", eight / one, at_least=2.5, note=note)


class BareGraph:
    """Runs in a process of its own, with PyTorch."""

    def tails(self, microseconds: float, calls: int) -> list[float]:
        """p99.9 over the median, three times, for a CUDA graph that only idles about that long."""
        import torch  # noqa: PLC0415 (the scenarios' own process must not have it)

        cycles_a_microsecond = 1800
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            torch.cuda._sleep(int(microseconds * cycles_a_microsecond))
        stream = torch.cuda.current_stream()

        def call() -> None:
            graph.replay()
            stream.synchronize()

        times = np.array([once(call) for _ in range(3 * calls)]).reshape(3, calls)
        return list(np.percentile(times, 99.9, axis=1) / np.median(times, axis=1))


def tail(stage: Stage) -> Iterator[Result]:
    medians = []
    with tempfile.NamedTemporaryFile() as trace:
        for state, options in [("off", []), ("on", ["-p", trace.name])]:
            reports = [
                stage.from_cpp("googlenet", "-r", 20_000, "--latencies", *options) for _ in range(3)
            ]
            medians.append(median(report["p50_us"] for report in reports))
            ratios = [report["p999_us"] / report["p50_us"] for report in reports]
            spikes = [np.array(each["latencies_us"]) > 1.25 * each["p50_us"] for each in reports]
            note = f"median {medians[-1]:.0f} us; " + ", ".join(f"{ratio:.2f}" for ratio in ratios)
            yield Result(
                f"`googlenet`, profiler {state}: worst p99.9 over the median",
                max(ratios),
                1.25,
                note=note,
            )
            yield Result(
                "Spikes at one call index in all three repeats", np.all(spikes, 0).sum().item(), 0
            )
    with Worker(__name__, "BareGraph", timeout=120, forked=True) as process:
        ratios = process.call("tails", medians[0], 20_000)
    note = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    yield Result("The same ratio for a bare CUDA graph of that length", max(ratios), note=note)
    yield Result("The profiler's cost, %", 100 * (medians[1] / medians[0] - 1), 3)


def verdicts(stage: Stage) -> Iterator[Result]:
    sparse = hotloop.Session(onnx.parser.parse_model(_POSITIONS).SerializeToString(), device="cuda")
    for name, session, feed, expected in [
        ("preprocess", stage.session("preprocess"), feed_of("preprocess"), "copies"),
        ("lstm_b1", stage.session("lstm"), feed_of("lstm_b1"), "batch"),
        ("craft", stage.session("craft"), feed_of("craft"), "compute"),
        ("NonZero", sparse, {"x": np.arange(1000, dtype=np.float32) % 3}, "waits"),
    ]:
        report = session.explain(feed, stage.seconds).to_dict()
        kind, gap = report["verdict"][0]["kind"], sum(report["parts"].values()) / report["call"] - 1
        yield Result(
            f"`explain` of {name}: is the verdict {expected}?",
            kind == expected,
            at_least=1,
            note=kind,
        )
        yield Result("Gap between its parts and the call, %", 100 * abs(gap), 10)
