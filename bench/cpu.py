"""Times hotloop on the CPU beside ONNX Runtime, and compares their peak memory.

It runs the core cases of batch 1, and the models of a folder whose manifest.json lists each one's
name, and the shape, dtype and fill of its inputs. Both engines' last timed outputs are checked
against ONNX Runtime with its graph optimisations off. The exit status is 1 if one is wrong.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import command
from bench.accuracy import TOLERANCE, worst_error
from bench.cases import CORE, Array, Case, Feed
from bench.store import Store, fill
from bench.timing import timed
from bench.workers import cores


def make_input(rng: np.random.Generator, shape: list[int], dtype: str, fill: Any) -> Array:
    if fill == "normal":
        return rng.standard_normal(shape).astype(dtype)
    if fill == "uniform":
        return rng.random(shape).astype(dtype)
    if "randint" in fill:
        low, high = fill["randint"]
        return rng.integers(low, high, shape).astype(dtype)
    return np.full(shape, 0 if fill == "zeros" else fill["const"], dtype)


def models_and_feeds(
    store: Store, cases: list[Case], folder: Path | None
) -> Iterator[tuple[str, Path, Feed]]:
    for case in cases:
        yield case.name, store.model(case.model), {"input": case.input()}
    if folder:
        for entry in json.loads((folder / "manifest.json").read_text()):
            rng = np.random.default_rng(0)
            feed = {name: make_input(rng, **about) for name, about in entry["inputs"].items()}
            yield entry["name"], folder / f"{entry['name']}.onnx", feed


def _loaded(engine: str, path: Path, feed: Feed, threads: int) -> Callable[[], Feed]:
    # Each process imports only its own engine, which counts towards its memory.
    if engine == "hotloop":
        import hotloop  # noqa: PLC0415

        return partial(hotloop.Session(path, device="cpu", threads=threads).run, feed)
    import onnxruntime  # noqa: PLC0415

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if engine == "reference":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    peer = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [end.name for end in peer.get_outputs()]
    return lambda: dict(zip(names, peer.run(None, feed), strict=True))


def reference(path: Path, feed: Feed) -> tuple[Feed, float]:
    """The right outputs, and the largest error that counts as right."""
    # Where a model quantises as it runs, a last bit can move a value by one step in 255.
    is_quantised = b"QuantizeLinear" in path.read_bytes()
    return _loaded("reference", path, feed, 0)(), 1e-2 if is_quantised else TOLERANCE["fp32"]


def measure(engine: str, path: Path, feed: Feed, threads: int) -> tuple[float, float, Feed]:
    """The median microseconds of a call, the process's peak megabytes, and the last outputs."""
    times, outputs = timed(_loaded(engine, path, feed, threads), 0.7)
    status = Path("/proc/self/status").read_text()
    return statistics.median(times), int(status.split("VmHWM:")[1].split()[0]) / 1024, outputs


def compare(name: str, path: Path, feed: Feed, threads: int) -> tuple[str, float | None]:
    """The model's line of the table, and hotloop's speed-up unless an engine was wrong."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        wanted, tolerance = pool.submit(reference, path, feed).result()
        (ours, our_peak, our_outputs), (theirs, their_peak, their_outputs) = (
            pool.submit(measure, engine, path, feed, threads).result()
            for engine in ("hotloop", "onnxruntime")
        )
    errors = [worst_error(outputs, wanted)[0] for outputs in (our_outputs, their_outputs)]
    gain = theirs / ours if max(errors) <= tolerance else None
    cells = [name, f"{ours:.0f}", f"{theirs:.0f}", f"{gain:.2f}" if gain else "wrong"]
    cells += [f"{our_peak:.0f} against {their_peak:.0f}", "{:.1e} against {:.1e}".format(*errors)]
    return f"| {' | '.join(cells)} |", gain


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.cpu", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, nargs="?")
    add("--threads", type=int, default=1)
    add("--cases", nargs="+", default=[], metavar="PATTERN", help="only these of the core cases")
    add("--store", type=Path, default=Path("build/bench"), help="for the exports")
    options = parser.parse_args()
    cases = command.chosen_cases(parser, [c for c in CORE if c.shape[0] == 1], options.cases)
    command.require_pytorch(parser)
    store = Store.under(options.store)
    if fill(store, cases, "model", cores()):
        return 1
    print("| Model | hotloop, us | ONNX Runtime, us | Speed-up | Peak memory, MB | Error |")
    print("|---|--:|--:|--:|--:|--:|")
    gains = []
    for name, path, feed in models_and_feeds(store, cases, options.folder):
        line, gain = compare(name, path, feed, options.threads)
        command.say(line)
        gains.append(gain)
    if right := [gain for gain in gains if gain]:
        mean = statistics.geometric_mean(right)
        print(f"\nGeometric mean of the speed-up: {mean:.2f}, over {len(right)} of {len(gains)}")
    return 0 if all(gains) else 1


if __name__ == "__main__":
    sys.exit(main())
