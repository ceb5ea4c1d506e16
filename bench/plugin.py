"""Times a call through ONNX Runtime with hotloop's plug-in, beside the same call on a Session.

The exit status is 1 if their results differ by more than TF32 allows.
"""

import argparse
import statistics
import sys
from functools import partial
from pathlib import Path

import onnxruntime

import hotloop
from bench import command
from bench.accuracy import TOLERANCE, worst_error
from bench.cases import CORE, Feed
from bench.store import Store, fill
from bench.timing import microseconds
from bench.workers import cores
from hotloop import plugin

ROUNDS = 7


def compare(path: Path, feed: Feed) -> tuple[float, float, float]:
    """The median microseconds on a Session and through the plug-in, and their results' distance."""
    device = next(x for x in onnxruntime.get_ep_devices() if x.ep_name == plugin.get_ep_name())
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices([device], {})
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    inside = onnxruntime.InferenceSession(path, options, enable_fallback=False)
    alone = hotloop.Session(path, device=device.ep_metadata["device"])
    expected = alone.run(feed)
    error = worst_error(dict(zip(expected, inside.run(None, feed), strict=True)), expected)[0]
    calls = partial(alone.run, feed), partial(inside.run, None, feed)
    rounds = [[statistics.median(microseconds(call, 0.1)) for call in calls] for _ in range(ROUNDS)]
    direct, through = map(statistics.median, zip(*rounds, strict=True))
    return direct, through, error


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.plugin", description=__doc__)
    usual = ["resnet50_b1", "bert_b1", "lstm_loop_b1"]
    parser.add_argument("--cases", nargs="+", default=usual, metavar="PATTERN")
    parser.add_argument("--store", type=Path, default=Path("build/bench"), help="for the exports")
    options = parser.parse_args()
    cases = command.chosen_cases(parser, CORE, options.cases)
    store = Store.under(options.store)
    if fill(store, cases, "model", cores()):
        return 1
    onnxruntime.register_execution_provider_library("hotloop", plugin.get_library_path())
    print("| Case | Session, us | Plug-in, us | More, us | Difference |\n|---|--:|--:|--:|--:|")
    worst = 0.0
    for case in cases:
        direct, through, error = compare(store.model(case.model), store.feed(case))
        print(
            f"| {case.name} | {direct:.0f} | {through:.0f} | {through - direct:.0f} | {error:.1e} |"
        )
        worst = max(worst, error)
    return int(worst > TOLERANCE["tf32"])


if __name__ == "__main__":
    sys.exit(main())
