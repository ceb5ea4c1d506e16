"""Published decoders give ONNX Runtime's greedy tokens: `make test-pytorch-libraries`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hotloop
from tests.python.made_up_speech import RATE, three_utterances
from tests.python.operator_support import onnxruntime_session

pytestmark = pytest.mark.pytorch
on_each_device = pytest.mark.parametrize("device", hotloop.available_devices())

ROOT = Path(__file__).parents[2]
TOKENS = 24
QUESTION = "What is the capital of France?"
GENAI = """import sys, onnxruntime_genai as genai
model = genai.Model(sys.argv[1])
tokenizer, options = genai.Tokenizer(model), genai.GeneratorParams(model)
options.set_search_options(max_length=32, do_sample=False)
generator = genai.Generator(model, options)
generator.append_tokens(tokenizer.encode("The capital of France is"))
while not generator.is_done():
    generator.generate_next_token()
print(tokenizer.decode(generator.get_sequence(0)))"""


def python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | variables)


def exported(name, *command, **variables):
    """The folder that the command fills. Later runs reuse it."""
    folder = ROOT / "build/decoders" / name
    if not (folder / "complete").exists():
        python("-m", *command, folder, **variables)
        (folder / "complete").touch()
    return folder


def smollm2(precision):
    builder = ["onnxruntime_genai.models.builder", "-m", "HuggingFaceTB/SmolLM2-135M-Instruct"]
    options = ["-p", precision, "-e", "cpu", "-c", ROOT / "build/decoders/sources"]
    # With the builder's default, ONNX Runtime would round the activations to bytes as well.
    extras = ["--extra_options", "hf_token=false", "accuracy_level=0"]
    own = f"{sys.prefix}/model-builder"
    return exported(f"smollm2_{precision}", *builder, *options, *extras, "-o", PYTHONPATH=own)


def by_optimum(model, task):
    return exported(model.split("/")[1], "optimum.exporters.onnx", "-m", model, "--task", task)


def by_hand(path, state):
    """ONNX Runtime's step, with the state's links followed through NumPy."""
    peer = onnxruntime_session(path)
    names = [output.name for output in peer.get_outputs()]
    cache = {name: state.get(name) for name in state.links}

    def run(feed):
        results = dict(zip(names, peer.run(None, feed | cache), strict=True))
        cache.update({name: results[end] for name, end in state.links.items() if results[end].size})
        return results

    return run


def assert_same_tokens(path, device, prompt, **fixed):
    session = hotloop.Session(path, device=device, precision="fp32")
    wanted = {info.name for info in session.inputs}

    def greedy(run):
        tokens, past = list(prompt), 0
        for _ in range(TOKENS):
            feed = fixed | {
                "input_ids": np.array([tokens[past:]]),
                "attention_mask": np.ones((1, len(tokens)), np.int64),
                "position_ids": np.arange(past, len(tokens))[np.newaxis],
                "cache_position": np.arange(past, len(tokens)),
                "use_cache_branch": np.array([past > 0]),
            }
            past = len(tokens)
            logits = run({name: x for name, x in feed.items() if name in wanted})["logits"]
            tokens.append(int(logits[0, -1].argmax()))
        return tokens

    state = session.state()
    tokens = greedy(state.run)
    assert len(set(tokens[len(prompt) :])) > 1
    state.truncate(0)
    assert tokens == greedy(by_hand(path, state))
    assert session.stats()["compiles"] <= 3


@on_each_device
@pytest.mark.parametrize("precision", ["fp32", "int4"])
def test_smollm2(precision, device):
    assert_same_tokens(smollm2(precision) / "model.onnx", device, [504, 3575, 282, 4649, 314])


@on_each_device
def test_distilgpt2(device):
    folder = by_optimum("distilbert/distilgpt2", "text-generation-with-past")
    assert_same_tokens(folder / "model.onnx", device, [464, 3139, 286, 4881, 318])


@on_each_device
def test_whisper(device):
    from transformers import WhisperFeatureExtractor  # noqa: PLC0415

    folder = by_optimum("openai/whisper-tiny", "automatic-speech-recognition-with-past")
    features = WhisperFeatureExtractor()(three_utterances(), sampling_rate=RATE).input_features
    encoder = hotloop.Session(folder / "encoder_model.onnx", device=device)
    (heard,) = encoder.run({"input_features": np.float32(features)}).values()
    path = folder / "decoder_model_merged.onnx"
    assert_same_tokens(path, device, [50258, 50259, 50359], encoder_hidden_states=heard)


def test_the_example_answers_a_question():
    assert "Paris" in python(ROOT / "examples/generate.py", smollm2("fp32"), QUESTION)


def test_onnxruntime_genai_writes_the_same_text_on_hotloop(tmp_path):
    (script := tmp_path / "generate.py").write_text(GENAI)
    expected = python(script, smollm2("int4"))
    dumps = tmp_path / "dumps"
    assert python("-m", "hotloop.ort", script, smollm2("int4"), HOTLOOP_DUMP=str(dumps)) == expected
    assert len(set(expected.split())) > 10
    assert any(dumps.iterdir())
