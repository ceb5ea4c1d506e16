"""Speaks sentences of many lengths with a Piper voice on the CPU, beside ONNX Runtime.

Every sentence gives audio of a new length, so this shows what new sizes cost in time and memory.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np

from bench.cases import Feed
from bench.workers import Worker

_PHONEMES = 130  # Every voice has at least this many.


def sentences(count: int) -> list[Feed]:
    """With no noise, so that both engines make audio of the same lengths."""
    random = np.random.default_rng(0)
    return [
        {
            "input": random.integers(3, _PHONEMES, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.array([0, 1, 0], np.float32),
        }
        for length in random.integers(30, 200, count)
    ]


class Speaker:
    def speak(self, engine: str, model: Path, count: int, threads: int) -> tuple[float, float, int]:
        """The seconds from the load on, the process's peak megabytes, and the samples made."""
        feeds = sentences(count)
        if engine == "hotloop":
            import hotloop  # noqa: PLC0415 (each process holds one engine)

            start = time.perf_counter()
            ours = hotloop.Session(model, device="cpu", threads=threads)
            samples = sum(np.size(ours.run(feed)["output"]) for feed in feeds)
        else:
            from bench.ort_peers import open_session  # noqa: PLC0415

            start = time.perf_counter()
            theirs = open_session(model, ["CPUExecutionProvider"], threads)
            samples = sum(theirs.run(None, feed)[0].size for feed in feeds)
        seconds = time.perf_counter() - start
        return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, samples


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.voice", description=__doc__)
    parser.add_argument("model", type=Path, help="such as en_US-ljspeech-medium.onnx")
    parser.add_argument("--sentences", type=int, default=50)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    print("| Engine | Seconds | Peak MB | Samples |\n|---|--:|--:|--:|")
    for engine in ("hotloop", "ONNX Runtime"):
        with Worker("bench.voice", "Speaker", timeout=3600) as speaker:
            seconds, peak, samples = speaker.call(
                "speak", engine, options.model, options.sentences, options.threads
            )
        print(f"| {engine} | {seconds:.1f} | {peak:.0f} | {samples:,} |")


if __name__ == "__main__":
    main()
