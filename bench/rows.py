"""A case's results, and the file that keeps them: one JSON object a line, only ever appended."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.command import to_json
from bench.timing import Measurement
from bench.workers import progress

SUBJECTS = ("untuned", "hotloop")
OTHER_WAYS = ("advancing", "plain")  # In which hotloop makes a decoder's tokens.

# A peer that misses its tolerance by less than this has rounded coarsely, not skipped the work. It
# is shown as wrong but still competes, since leaving it out would flatter hotloop.
_COARSEST_RIVAL = 0.1


@dataclass
class Row:
    """One case. `results` holds hotloop, the peers, and "untuned" if hotloop was tuned."""

    case: str
    results: dict[str, Measurement]
    settings: dict[str, Any] = field(default_factory=dict)  # Only rows with equal ones compare.
    machine: dict[str, str] = field(default_factory=dict)

    def time(self, engine: str) -> float | None:
        """The engine's median microseconds, if they count."""
        result = self.results.get(engine, Measurement("missing"))
        is_coarse = result.status == "wrong" and result.error <= _COARSEST_RIVAL
        counts = result.status == "ok" or (is_coarse and engine not in SUBJECTS + OTHER_WAYS)
        return result.p50_us if counts else None

    def ratio(self, peers: tuple[str, ...], subject: str = "hotloop") -> float | None:
        """The time of the fastest of these peers, over the subject's."""
        best, own = min(filter(None, map(self.time, peers)), default=None), self.time(subject)
        return best / own if best and own else None

    def passed(self) -> bool:
        return all(result.status in ("ok", "missing") for result in self.results.values())


def append(path: Path, row: Row) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    is_cut_short = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("a") as file:
        file.write("\n" * is_cut_short + to_json(asdict(row)) + "\n")


def read(path: Path) -> list[Row]:
    """The latest row of each case under each of the settings."""
    latest: dict[str, Row] = {}
    for number, line in enumerate(path.read_text().splitlines(), 1):
        try:
            row = _parsed(json.loads(line))
        except (ValueError, KeyError, TypeError):
            progress(f"{path}:{number} is not a whole row, and is left out")
        else:
            latest[json.dumps([row.case, row.settings], sort_keys=True)] = row
    return list(latest.values())


def _parsed(fields: dict[str, Any]) -> Row:
    results = {
        engine: Measurement(**result | ({"error": math.inf} if result["error"] is None else {}))
        for engine, result in fields["results"].items()
    }
    return Row(fields["case"], results, fields["settings"], fields["machine"])
