"""Turns rows into Markdown tables, and sums up how hotloop fares against each rival."""

from collections.abc import Iterable
from statistics import geometric_mean, median

from bench.cases import OPERATORS
from bench.rows import SUBJECTS, Row
from bench.timing import Measurement

# A rival's time is that of the fastest of its peers.
RIVALS = {
    "ORT CUDA": ("ort_cuda", "ort_tuned"),
    "TensorRT": ("ort_trt",),
    "ORT CPU": ("ort_cpu",),
    "PyTorch": ("eager", "graph", "compile"),
}
PEERS = tuple(peer for peers in RIVALS.values() for peer in peers)

_DETAILS = {
    "copy in": ("copy_in_us", ",.0f"),
    "compute": ("compute_us", ",.0f"),
    "copy out": ("copy_out_us", ",.0f"),
    "kernels": ("kernels", ",.0f"),
    "launches": ("graph_launches", ",.0f"),
    "waits": ("host_waits", ",.0f"),
    "allocs": ("allocations", ",.0f"),
    "load s": ("load_s", ".2f"),
    "first s": ("first_call_s", ".2f"),
    "tune s": ("tune_s", ".1f"),
}


def _line(case: str, cells: Iterable[str]) -> str:
    return f"| {case:<27} | {' | '.join(f'{cell:>11}' for cell in cells)} |"


def _header(columns: list[str]) -> str:
    return f"{_line('Case', columns)}\n|{'-' * 29}|{('-' * 12 + ':|') * len(columns)}"


def _rivals_among(engines: list[str]) -> dict[str, tuple[str, ...]]:
    return {rival: peers for rival, peers in RIVALS.items() if set(peers) & set(engines)}


def _time(result: Measurement | None) -> str:
    if result is None or not result.p50_us:
        return result.status if result else "-"
    return f"{result.p50_us:,.0f}" + (" wrong" if result.status == "wrong" else "")


def times_header(engines: list[str]) -> str:
    ratios = [f"vs {rival}" for rival in _rivals_among(engines)]
    return _header([*engines, *ratios, *(f"{engine} error" for engine in engines)])


def times_line(row: Row, engines: list[str]) -> str:
    results = [row.results.get(engine) for engine in engines]
    ratios = [row.ratio(peers) for peers in _rivals_among(engines).values()]
    cells = [_time(result) for result in results]
    cells += [_figure(ratio) if ratio else "-" for ratio in ratios]
    cells += [f"{result.error:.1e}" if result and result.p50_us else "-" for result in results]
    return _line(f"`{row.case}`", cells)


def _figure(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"


def times_table(rows: list[Row]) -> list[str]:
    engines = [name for name in (*SUBJECTS, *PEERS) if any(name in row.results for row in rows)]
    return [times_header(engines), *(times_line(row, engines) for row in rows)]


def details_table(rows: list[Row]) -> list[str]:
    timed = {row.case: own for row in rows if (own := row.results["hotloop"]).p50_us}
    known = {key for own in timed.values() for key in own.details}
    columns = {title: column for title, column in _DETAILS.items() if column[0] in known}
    lines = [_header(["p99", *columns])]
    for case, own in timed.items():
        cells = [
            format(own.details[key], spec) if key in own.details else "-"
            for key, spec in columns.values()
        ]
        lines.append(_line(f"`{case}`", [f"{own.p99_us:,.0f}", *cells]))
    return lines


def decoders_table(rows: list[Row]) -> list[str]:
    columns = ["state", "vs ort_tuned", "advancing", "held at 128", "plain", "vs ort_cuda"]
    lines = []
    for row in (row for row in rows if "advancing" in row.results):
        tuned, default = row.ratio(("ort_tuned",)), row.ratio(("ort_cuda",), "plain")
        cells = [_time(row.results["hotloop"]), _figure(tuned) if tuned else "-"]
        advancing = row.results["advancing"]
        cells += [_time(advancing), f"{advancing.details['held_us']:,.0f}"]
        cells += [_time(row.results["plain"]), _figure(default) if default else "-"]
        lines.append(_line(f"`{row.case}`", cells))
    return lines and ["Microseconds a token, in each way:", "", _header(columns), *lines, ""]


def _standing(title: str, ratios: dict[str, float], cases: int) -> list[str]:
    ranked = [(case, ratios[case]) for case in sorted(ratios, key=ratios.__getitem__)]
    losses = [f"`{case}` {_figure(ratio)}" for case, ratio in ranked if ratio < 1]
    return [
        f"- {title}, over {len(ratios)} of {cases} cases: "
        f"geometric mean {geometric_mean(ratios.values()):.3f}, "
        f"median {_figure(median(ratios.values()))}, "
        f"worst {_figure(ranked[0][1])} (`{ranked[0][0]}`).",
        f"  Losses: {', '.join(losses) or 'none'}.",
    ]


def standings(rows: list[Row]) -> list[str]:
    """The operator cases were chosen for being slow, so they are summed up apart from the zoo."""
    operators = {case.name for case in OPERATORS}
    groups = {
        "Zoo": [row for row in rows if row.case not in operators],
        "Operators": [row for row in rows if row.case in operators],
    }
    lines = []
    for group, members in groups.items():
        for subject in SUBJECTS:
            for rival, peers in RIVALS.items():
                if ratios := {row.case: r for row in members if (r := row.ratio(peers, subject))}:
                    lines += _standing(f"{group}, {subject} vs {rival}", ratios, len(members))
    return lines


def comparison(rows: list[Row], earlier: list[Row]) -> list[str]:
    """hotloop beside its own times in other rows, as between two builds."""
    lines, ratios = [_header(["earlier", "hotloop", "speed-up"])], {}
    for row in rows:
        for old in (old for old in earlier if (old.case, old.settings) == (row.case, row.settings)):
            if (before := old.time("hotloop")) and (now := row.time("hotloop")):
                ratios[row.case] = before / now
                cells = [f"{before:,.1f}", f"{now:,.1f}", f"{before / now:.3f}"]
                lines.append(_line(f"`{row.case}`", cells))
    if not ratios:
        return ["No earlier row has a right result for one of these cases with these settings."]
    return [*lines, "", *_standing("hotloop vs earlier", ratios, len(rows))]


def problems(rows: list[Row]) -> list[str]:
    lines = []
    for row in rows:
        for name, result in row.results.items():
            if result.status == "missing":
                lines.append(f"- {name} is missing: {result.note}.")
            elif result.status != "ok":
                note = " ".join(result.note.split())[:400]
                lines.append(f"- `{row.case}`, {name} {result.status}: {note}")
    return list(dict.fromkeys(lines))


def summary(rows: list[Row]) -> list[str]:
    """All that follows the table of times."""
    title = "A warm call of hotloop in microseconds and counts, and its start in seconds:"
    return [
        title,
        "",
        *details_table(rows),
        "",
        *decoders_table(rows),
        *standings(rows),
        *problems(rows),
    ]
