"""The benchmark's own logic. Nothing here needs PyTorch, and nothing asserts a time."""

import ast
import json
import math
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import bench
from bench import accuracy, cpu, report, rows
from bench.accuracy import relative_error, worst_error
from bench.cases import CORE, OPERATORS, OTHER_SIZES, TIMED, ZOO, Case, made, select
from bench.contest import Rules, race
from bench.rows import Row
from bench.store import Store, fill
from bench.subject import Subject
from bench.timing import Job, Measurement, measure
from bench.workers import Worker, WorkerError

CASE = Case("small", "negate", (2, 5))
ROOT = Path(bench.__file__).parents[1]


class Troublemaker:
    def identify(self):
        return os.getpid()

    def complain(self):
        raise ValueError("not today")

    def crash(self):
        os._exit(7)

    def hang(self):
        time.sleep(600)


def row(case="lstm_b1", **times):
    results = {
        name: Measurement("ok", p50_us=time) if isinstance(time, int) else Measurement(time, "why")
        for name, time in times.items()
    }
    return Row(case, results)


def names(*patterns):
    return [case.name for case in select(TIMED, patterns)]


def started(store, *words):
    common = ["--device", "cpu", "--peers", "ort_cpu", "--seconds", "0.01", "--store", store]
    words = [sys.executable, "-m", "bench", *common, *words]
    return subprocess.Popen(
        words, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def output_of(process, status=0):
    output = process.communicate()[0]
    assert process.returncode == status, output
    return output


@pytest.fixture
def job(tmp_path):
    store = Store(tmp_path)
    model = """
        <ir_version: 8, opset_import: ["" : 17]>
        negate (float[n, m] input) => (float[n, m] output) { output = Neg (input) }
    """
    onnx.save(onnx.parser.parse_model(model), store.model(CASE.model))
    for what in ("reference", "float64"):
        np.savez(store.arrays(CASE, what), output=-CASE.input())
    return Job(store, CASE, "cpu", seconds=0.01)


def test_every_core_model_has_two_other_sizes():
    for case in CORE:
        assert len({other.shape for other in select(OTHER_SIZES, [case.model])} - {case.shape}) == 2


def test_every_case_has_its_own_name_and_a_recipe_that_takes_its_arguments():
    assert len({case.name for case in TIMED}) == len(TIMED)
    parameters = {
        f"{source.stem}.{node.name}": len(node.args.args)
        for source in ROOT.glob("bench/zoo/*.py")
        for node in ast.parse(source.read_text()).body
        if isinstance(node, ast.FunctionDef)
    }
    for case in set(TIMED) - set(CORE):
        assert parameters[case.recipe] == 1 + len(case.arguments)
        assert not case.conversion or f"precisions.{case.conversion}" in parameters


def test_cases_are_chosen_by_pattern_model_or_group():
    assert names("bert", "lstm_b1") == ["lstm_b1", "bert_b1", "bert_b32"]
    assert names("yolo_*_int8", "llm_135m*") == ["llm_135m_fp16", "llm_135m_int4", "yolo_b8_int8"]
    assert select(TIMED, ["operators"]) == OPERATORS
    assert select(TIMED, ["zoo", "core"]) == ZOO
    assert select(TIMED, []) == TIMED
    with pytest.raises(ValueError, match="no case is called bart"):
        names("bert", "bart")


def test_relative_error():
    reference = np.array([3.0, 4.0])
    assert relative_error(np.array([3.0, 4.5]), reference) == pytest.approx(0.1)
    assert relative_error(np.array([3.0, np.nan]), reference) == np.inf
    assert relative_error(reference[None], reference) == np.inf
    assert relative_error(np.float16([300, 450]), np.float16([300, 400])) == pytest.approx(0.1)


def test_integers_must_be_equal_and_every_output_must_be_there():
    references = {"at": np.array([10**6, 5]), "best": np.array([1.0])}
    assert worst_error(references, references)[0] == 0
    assert worst_error(references | {"at": np.array([10**6, 6])}, references) == (np.inf, "at")
    assert worst_error({"at": references["at"]}, references) == (np.inf, "best")


def test_the_tolerance_follows_the_kind_of_case(job):
    def tolerance(kind, **outputs):
        for what, values in outputs.items():
            np.savez(job.store.arrays(CASE, what), output=np.array(values, float))
        return accuracy.tolerance(job.store, replace(CASE, kind=kind), "fp32")

    assert (tolerance("float"), tolerance("fp16")) == (1e-4, 1e-2)
    assert tolerance("int8", reference=[3, 4.5], unquantised=[3, 4]) == pytest.approx(0.15)
    assert tolerance("int8", reference=[3, 4], unquantised=[3, 4]) == 1e-4
    assert tolerance("int8", reference=[3, 40], unquantised=[3, 4]) < 1
    scores = np.linspace(0.9, 0.5, 100)
    limit = tolerance("detector", reference=scores)
    assert relative_error(np.append(scores[1:], 0.5), scores) < limit
    assert relative_error(scores * 0.95, scores) > limit


def test_a_wrong_output_keeps_its_time_and_error(job):
    assert measure(job, lambda: {"output": -CASE.input()}, "fp32").status == "ok"
    wrong = measure(job, lambda: {"output": -1.001 * CASE.input()}, "fp32")
    assert (wrong.status, wrong.error) == ("wrong", pytest.approx(1e-3, rel=0.01))
    assert wrong.p50_us > 0
    line = report.times_line(Row("small", {"hotloop": wrong}), ["hotloop"])
    assert "wrong" in line
    assert "1.0e-03" in line


def test_the_check_passes_a_right_answer_and_fails_a_wrong_one(job):
    assert Subject().check(job).status == "ok"
    np.savez(job.store.arrays(CASE, "float64"), output=CASE.input())
    assert Subject().check(job).status == "wrong"


def test_the_cpu_table_has_no_speed_up_for_outputs_that_differ(job):
    path, feed = job.store.model(CASE.model), job.store.feed(CASE)
    assert cpu.compare("negate", path, feed, 1)[1] is not None
    model = """
        <ir_version: 8, opset_import: ["" : 17]>
        noise (float[n, m] input) => (float[n, m] output) { output = RandomNormalLike (input) }
    """
    onnx.save(onnx.parser.parse_model(model), path)
    line, gain = cpu.compare("noise", path, feed, 1)
    assert gain is None
    assert "wrong" in line


def test_an_engine_that_runs_out_of_time_loses_only_its_own_cell(job):
    ((_, results),) = race([job], Rules(["ort_cpu", "ort_cuda"], tune=True, peer_timeout=1e-3))
    statuses = {engine: result.status for engine, result in results.items()}
    assert statuses == {
        "untuned": "ok",
        "hotloop": "ok",
        "ort_cpu": "failed",
        "ort_cuda": "missing",
    }


def test_a_failed_export_leaves_no_model_and_spares_the_others(tmp_path):
    store = Store(tmp_path)
    good = made("good", "operators.padded_pool")
    bad = replace(made("bad", "operators.padded_pool"), conversion="absent")
    assert fill(store, [good, bad], "reference", 2).keys() == {"bad"}
    assert not store.model("bad").exists()
    assert store.load(good, "reference")["y"].shape == (1, 64, 80, 80)


def test_runs_share_exports_keep_their_rows_and_resume(tmp_path):
    exporter = started(tmp_path, "padded_pool", "top_*", "--export-only")
    first = started(tmp_path, "padded_pool", "--explain", tmp_path / "reports")
    assert (output_of(exporter) + output_of(first)).count("padded_pool: made the model") == 1
    assert (tmp_path / "reports/padded_pool.txt").read_text().strip()

    second = output_of(started(tmp_path, "padded_pool", "top_*", "--resume"))
    assert "made the" not in second
    kept = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    assert [each["case"] for each in kept] == ["padded_pool", "top_five_words"]
    details = kept[0]["results"]["hotloop"]["details"]
    assert {"kernels", "host_waits", "load_s", "compute_us"} <= details.keys()

    printed = output_of(started(tmp_path, "operators", "--report"))
    assert "Operators, hotloop vs ORT CPU, over 2 of 2 cases" in printed
    assert "No row for: boxes_of_many_classes" in printed


def test_the_latest_whole_row_is_read_back(tmp_path):
    path = tmp_path / "rows.jsonl"
    misshapen = Row("craft", {"hotloop": Measurement("wrong", p50_us=5, error=math.inf)})
    halves = replace(row(hotloop=50), settings={"precision": "fp16"})
    for each in (row(hotloop=100), misshapen, halves):
        rows.append(path, each)
    path.write_text(path.read_text() + '{"case": "bert_b1", "resu')
    rows.append(path, row(hotloop=90))
    assert rows.read(path) == [row(hotloop=90), misshapen, halves]


def test_a_peer_competes_unless_it_is_far_wrong():
    result = row(hotloop=100, untuned=10, eager=400, graph=300, ort_cuda="missing")
    result.results["compile"] = Measurement("wrong", p50_us=200, error=0.9)
    assert (result.ratio(report.PEERS), result.ratio(("compile",))) == (3, None)
    result.results["compile"].error = 0.02
    assert result.ratio(report.PEERS) == 2
    assert not result.passed()
    result.results["hotloop"] = result.results["compile"]
    assert result.ratio(report.PEERS) is None


def test_a_missing_peer_is_shown_and_is_no_failure():
    result = row(hotloop=100, ort_cuda="missing")
    assert "missing" in report.times_line(result, ["hotloop", "ort_cuda"])
    assert report.problems([result, result]) == ["- ort_cuda is missing: why."]
    assert result.passed()


def test_the_standings_use_the_faster_peer_and_name_the_losses():
    table = [
        row("craft", hotloop=100, ort_cuda=900, ort_tuned=800),
        row("nms", hotloop=100, ort_cuda=25, ort_tuned="failed"),
        row("bert_b1", hotloop=100, ort_cuda=400, ort_tuned=500),
        row("vocoder", hotloop="failed", ort_cuda=100),
        row("wide_pool", hotloop=100, ort_cuda=300),
    ]
    assert report.standings(table) == [
        "- Zoo, hotloop vs ORT CUDA, over 3 of 4 cases: "
        "geometric mean 2.000, median 4.00, worst 0.25 (`nms`).",
        "  Losses: `nms` 0.25.",
        "- Operators, hotloop vs ORT CUDA, over 1 of 1 cases: "
        "geometric mean 3.000, median 3.00, worst 3.00 (`wide_pool`).",
        "  Losses: none.",
    ]


def test_two_builds_are_compared_on_the_cases_that_both_ran():
    earlier = [row("craft", hotloop=200), row("nms", hotloop=100), row("vocoder", hotloop=1)]
    now = [row("craft", hotloop=100), row("nms", hotloop=800), row("bert_b1", hotloop=1)]
    assert "over 2 of 3 cases: geometric mean 0.500" in report.comparison(now, earlier)[-2]


def test_a_worker_survives_an_exception_and_restarts_after_a_crash():
    with Worker(__name__, "Troublemaker", timeout=120) as worker:
        first = worker.call("identify")
        with pytest.raises(WorkerError, match="not today"):
            worker.call("complain")
        assert worker.call("identify") == first
        with pytest.raises(WorkerError, match="exit status 7"):
            worker.call("crash")
        second = worker.call("identify")
    assert second != first
    assert not Path(f"/proc/{second}").exists()


def test_a_worker_that_hangs_is_stopped():
    with pytest.raises(WorkerError, match="no answer"):
        Worker(__name__, "Troublemaker", timeout=1).call("hang")
