"""What the commands share: their common options, the machine, and the JSON file."""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.cases import Case, select
from bench.store import Store
from bench.workers import cores, exit_on_interrupt


def common_parser(program: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        program, description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="PATTERN", help="of case names; or a model, or a group")
    add("--threads", type=int, default=0, help="host threads for each engine")
    add("--jobs", type=int, default=cores(), help="how much runs side by side (default: cores)")
    add("--timeout", type=float, default=120, help="seconds for each step of hotloop (120)")
    add("--store", type=Path, default=Path("build/bench"), help="for models and references")
    add("--json", type=Path, metavar="FILE", help="write the results here too, as they come")
    return parser


def chosen_cases(
    parser: argparse.ArgumentParser, cases: list[Case], names: list[str]
) -> list[Case]:
    try:
        return select(cases, names)
    except ValueError as error:
        parser.error(str(error))


def require_pytorch(parser: argparse.ArgumentParser) -> None:
    if not (importlib.util.find_spec("torch") and importlib.util.find_spec("torchvision")):
        parser.error("the models are made with PyTorch; run `make bench`, which installs it")


def comma_list(choices: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [] if text == "none" else text.split(",")
        if not set(names) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {','.join(choices)}")
        return names

    return parse


def machine() -> dict[str, str]:
    """The versions that a result depends on. "card" is there only if there is a GPU."""
    facts = {}
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader", "--id=0"]
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        facts["card"], facts["driver"] = (
            subprocess.check_output(query, text=True).strip().split(", ")
        )
    facts["cores"] = str(cores())
    for package in ("torch", "onnxruntime", "onnxruntime-gpu", "nvidia-cudnn-cu13"):
        with suppress(importlib.metadata.PackageNotFoundError):
            facts[package] = importlib.metadata.version(package)
    if (spec := importlib.util.find_spec("hotloop")) and spec.origin:
        facts["hotloop"] = str(Path(spec.origin).parent)  # Tells two builds of one version apart.
    return facts


@contextmanager
def opened_store(root: Path) -> Iterator[Store]:
    """Unless HOTLOOP_CACHE_DIR is set, hotloop starts with no kernels and no tuning."""
    exit_on_interrupt()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("HOTLOOP_CACHE_DIR", cache)
        yield Store.under(root)


def say(line: str = "") -> None:
    print(f"{line}\n", end="", flush=True)


def to_json(content: object, indent: int | None = None) -> str:
    """JSON has no infinity, so that error, which a wrong shape has, is written as null."""
    return json.dumps(json.loads(json.dumps(content), parse_constant=lambda _: None), indent=indent)


def write_json(path: Path | None, content: object) -> None:
    if path:
        path.write_text(to_json(content, indent=1) + "\n")
