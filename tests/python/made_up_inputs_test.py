"""`hotloop bench` finds inputs for models with the names and the limits of real ones."""

import json
import shlex

import decoder_models
import numpy as np
import pytest
from commands import command
from onnx import numpy_helper
from text_models import parse


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.fixture
def saved(tmp_path):
    def save(text, **constants):
        model = parse(f"g {text}")
        model.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
        )
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return ["bench", str(tmp_path / "model.onnx"), "--device", "cpu", "--seconds", "0"]

    return save


def report(words, more=""):
    return json.loads(command([*words, "--json", *shlex.split(more)]))


def inputs_found(words, more=""):
    return report(words, more)["inputs"]


@pytest.mark.parametrize("axes", ["batch_size, feature_size, encoder_sequence_length", "?, ?, ?"])
@pytest.mark.parametrize("bands", [80, 128])
def test_a_speech_encoder_gets_its_bands_and_its_thirty_seconds(saved, axes, bands):
    text = f"""(float[{axes}] input_features) => (float[] y) {{
        c = Conv<strides = [2], pads = [1, 1]>(input_features, w)
        t = Transpose<perm = [0, 2, 1]>(c)
        y = Add(t, positions)
    }}"""
    words = saved(text, w=zeros(24, bands, 3), positions=zeros(1500, 24))
    assert inputs_found(words) == {"input_features": [1, bands, 3000]}


def test_a_waveform_is_long_enough_for_its_window(saved):
    text = "(float[b, 1, t] x) => (float[] y) { y = Conv<strides = [320]>(x, w) }"
    assert inputs_found(saved(text, w=zeros(2, 1, 1200)))["x"][2] >= 1200
    text = "(float[b, t] input_values) => (float[] y) { y = Abs(input_values) }"
    assert inputs_found(saved(text)) == {"input_values": [1, 16000]}


TEXT = """(int64[batch, length] input_ids, int64[batch, length] token_type_ids,
           int64[batch, length] position_ids) => (float[] y) {
    w = Gather(words, input_ids)  t = Gather(types, token_type_ids)
    p = Gather(places, position_ids)  y = Sum(w, t, p)
}"""
TABLES = {"words": zeros(9, 4), "types": zeros(1, 4), "places": zeros(77, 4)}


def test_a_text_fits_the_table_of_positions(saved):
    assert inputs_found(saved(TEXT, **TABLES))["input_ids"] == [1, 77]


@pytest.mark.parametrize("total", ["past_sequence_length + 1", "total_sequence_length"])
def test_a_mask_covers_the_cache_and_the_new_token(saved, total):
    text = f"""(int64[batch, sequence_length] input_ids, int64[batch, "{total}"] attention_mask,
                int64[batch, past_sequence_length] cache) => (int64[] y) {{
        all = Concat<axis = 1>(cache, input_ids)  y = Mul(all, attention_mask)
    }}"""
    found = inputs_found(saved(text), "--dim past_sequence_length=10")
    assert found == {"input_ids": [1, 1], "attention_mask": [1, 11], "cache": [1, 10]}


def test_lengths_and_sample_rates_are_true(saved):
    text = """(float[n, 80, t] x, int64[1] x_lens, int64[1] sr) => (float[] y, float[] z) {
        shape = Concat<axis = 0>(bands, x_lens)  y = Reshape(x, shape)  z = Reshape(second, sr)
    }"""
    assert inputs_found(saved(text, bands=[80], second=zeros(16000)))["x"] == [1, 80, 256]


def test_a_refused_size_is_answered_with_options_that_work(saved):
    words = saved(TEXT, **TABLES)
    advice = command([*words, "--dim", "length=512"], 5).splitlines()[-1]
    assert advice == "The model runs with --dim batch=1 --dim length=77"


def test_a_model_that_takes_no_guess_is_answered_with_the_options_to_fill_in(saved):
    text = "(float[n] x, float[?, 2] z) => (float[] y) { y = Reshape(x, shape) }"
    advice = command(saved(text, shape=[3, 1000003]), 5).splitlines()[-1]
    assert advice.endswith("--dim n=256 --shape z=1x2")


HALVES = "(float[2, n] x) => (float[] y) { y = Reshape(x, shape) }"


@pytest.mark.parametrize("option", ["--dim n=4:40:4", "--shape x=2x4:40:4"])
def test_each_call_draws_its_size_from_a_range(saved, option):
    words = saved(HALVES, shape=[8, -1])
    seen = report(words, f"{option} -r 300 -c 2 --compare cpu")
    assert (seen["calls"], seen["inputs"]) == (300, {"x": [2, 4]})
    assert (seen["new_sizes"]["calls"], seen["new_sizes"]["compiles"]) == (9, 0)
    assert 0 < seen["new_sizes"]["p50_us"] <= seen["new_sizes"]["max_us"] <= seen["max_us"]
    assert "\nnew size " in command([*words, *option.split(), "-r", "50"])


def test_a_range_that_cannot_serve_is_refused(saved):
    words = saved(HALVES, shape=[8, -1])
    assert "give it a step" in command([*words, "--dim", "n=4:40", "-r", "50"], 5)
    assert "64:512" in command([*words, "--dim", "n=40:4"], 5)
    assert "one size" in command(["explain", *words[1:], "--dim", "n=4:40:4"], 5)


@pytest.mark.parametrize("spelling", ["Concat", "GroupQueryAttention"])
def test_a_decoder_is_timed_as_its_cache_grows(spelling, tmp_path):
    (tmp_path / "model.onnx").write_bytes(decoder_models.decoder(spelling))
    words = [str(tmp_path / "model.onnx"), "--device", "cpu", "--seconds", "0", "--dim", "past=9"]
    words += ["--prompt", "5", "--tokens", "7"]
    for subcommand in ("bench", "explain"):
        text = command([subcommand, *words])
        assert "past_key_values.0.key and 3 more: float32 [1, 4, 9, 16]" in text
        assert "for 5 tokens into an empty cache" in text
        assert "over 7 as the cache grows" in text
    assert report(["bench", *words])["generation"]["tokens_per_s"] > 0
