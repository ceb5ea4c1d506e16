"""Runs clang-tidy on the project's sources in a build tree: tidy.py BUILD JOBS [FILE ...]."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")


def without_precompiled_headers(build: Path) -> Path:
    """A folder with the build's commands, less the precompiled header, which only GCC reads."""
    commands = (build / "compile_commands.json").read_text()
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(
        re.sub(r"-include \S*cmake_pch.hxx", "", commands)
    )
    return folder


def sources(build: Path) -> list[Path]:
    entries = json.loads((build / "compile_commands.json").read_text())
    files = {Path(entry["file"]).resolve() for entry in entries}
    folders = [ROOT / name for name in ("src", "tests", "examples")]
    return sorted(file for file in files if any(map(file.is_relative_to, folders)))


def is_clean(build: Path, file: Path) -> bool:
    command: list[str | Path] = [CLANG_TIDY, "--quiet", "-p", build, file]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    build, jobs = without_precompiled_headers(Path(sys.argv[1])), int(sys.argv[2])
    files = [Path(name) for name in sys.argv[3:]] or sources(build)
    with ThreadPoolExecutor(jobs) as pool:
        clean = sum(pool.map(lambda file: is_clean(build, file), files))
    print(f"clang-tidy: {clean} of {len(files)} files are clean")
    return 0 if files and clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
