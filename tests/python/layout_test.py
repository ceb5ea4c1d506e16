"""Includes point one way: between the folders of src, and between those of src/cuda."""

import re
from pathlib import Path

import pytest

SOURCES = Path(__file__).resolve().parents[2] / "src"

# Each may include itself and those before it. "" stands for the files directly in a folder.
ORDERS = {
    "": [
        "base",
        "ir",
        "onnx",
        "passes",
        "program",
        "cpu",
        "cuda",
        "runtime",
        "ort",
        "cli",
        "python",
    ],
    "cuda": ["driver", "kernels", "emit", "jit", "library", "debug", "replay", "tune", ""],
}


def includes(root):
    """Pairs of an including file and an included one, both relative to `root`."""
    for file in sorted(root.rglob("*.[ch]pp")):
        for name in re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE):
            if (included := SOURCES / name).is_relative_to(root) and included.exists():
                yield file.relative_to(root), included.relative_to(root)


def folder_of(file):
    return file.parts[0] if len(file.parts) > 1 else ""


@pytest.mark.parametrize("root", ORDERS)
def test_includes_point_one_way(root):
    rank = ORDERS[root].index
    pairs = list(includes(SOURCES / root))
    assert len(pairs) > 100
    assert [pair for pair in pairs if rank(folder_of(pair[0])) < rank(folder_of(pair[1]))] == []


def test_only_the_runtime_and_the_front_ends_know_onnx():
    users = {
        folder_of(file) for file, included in includes(SOURCES) if folder_of(included) == "onnx"
    }
    assert users <= {"onnx", "runtime", "ort", "cli"}


def test_the_cuda_back_end_lies_in_its_folders():
    assert sum(path.is_file() for path in (SOURCES / "cuda").iterdir()) <= 12
