"""Runs the `hotloop` command that is installed beside this Python, or found on PATH."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def program():
    found = shutil.which("hotloop", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert found, "the hotloop command is not on PATH"
    return found


def finished(line):
    words = line.split() if isinstance(line, str) else line
    return subprocess.run([program(), *words], capture_output=True, encoding="utf-8")


def command(line, status=0):
    """Returns stdout, or stderr after a failure, when stdout must be empty."""
    result = finished(line)
    assert result.returncode == status, result.stderr
    assert not (status and result.stdout)
    return result.stderr if status else result.stdout
