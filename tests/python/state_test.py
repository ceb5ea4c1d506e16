"""`Session.state`, against ONNX Runtime with the same values passed by hand."""

import decoder_models
import numpy as np
import pytest
from decoder_models import HEAD_WIDTH, HEADS, PASTS, PRESENTS, SPELLINGS, WORDS
from operator_support import assert_close, onnxruntime_session
from text_models import load, normal, parse

import hotloop
import hotloop.ort


class ByHand:
    """A state, and beside it ONNX Runtime with the cache in NumPy arrays."""

    def __init__(self, spelling, device, batch=1, declared_width=HEAD_WIDTH, **options):
        model = decoder_models.decoder(spelling, declared_width)
        self.session = hotloop.Session(model, device=device, precision="fp32")
        self.state = self.session.state(**options)
        self.peer = onnxruntime_session(model)
        self.cache = [np.zeros((batch, HEADS, 0, HEAD_WIDTH), np.float32)] * len(PASTS)
        self.rng = np.random.default_rng(0)

    def feed(self, tokens):
        batch, _, past, _ = self.cache[0].shape
        ids = self.rng.integers(0, WORDS, (batch, tokens))
        return {"input_ids": ids, "attention_mask": np.ones((batch, past + tokens), np.int64)}

    def step(self, tokens=1):
        feed = self.feed(tokens)
        logits, *self.cache = self.peer.run(None, feed | dict(zip(PASTS, self.cache, strict=True)))
        results = self.state.run(feed)
        assert list(results) == ["logits"]
        assert_close(results["logits"], logits, 1e-4)

    def truncate(self, length):
        self.state.truncate(length)
        self.cache = [np.ascontiguousarray(x[:, :, :length]) for x in self.cache]

    def assert_caches_agree(self):
        for name, expected in zip(PASTS, self.cache, strict=True):
            assert_close(self.state.get(name), expected, 1e-4)


@pytest.mark.simulated
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_prompt_and_then_tokens_past_the_capacity(spelling, device):
    both = ByHand(spelling, device, capacity=8)
    assert both.state.links == dict(zip(PASTS, PRESENTS, strict=True))
    for tokens in (5, *[1] * 13):
        both.step(tokens)
    both.assert_caches_agree()


@pytest.mark.simulated
@pytest.mark.parametrize("spelling", ["GroupQueryAttention", "MultiHeadAttention", "Attention"])
def test_the_first_call_settles_a_width_that_the_model_leaves_free(spelling, device):
    both = ByHand(spelling, device, declared_width="width")
    for tokens in (5, 1, 1):
        both.step(tokens)
    both.assert_caches_agree()
    both.truncate(0)
    both.state.reset()
    both.step(5)
    both.step()
    assert both.session.stats()["compiles"] == 2


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_token_compiles_binds_and_allocates_nothing_while_the_capacity_lasts(spelling, gpu):
    both = ByHand(spelling, gpu, capacity=64)
    for tokens in (5, 1, 1):
        both.step(tokens)
    before = both.session.stats()
    for _ in range(40):
        both.step()
    spent = {name: count - before[name] for name, count in both.session.stats().items()}
    assert spent["compiles"] == spent["binds"] == spent["allocations"] == 0
    assert spent["graph_launches"] == spent["host_waits"] == 40


@pytest.mark.parametrize("spelling", ["Concat", "GroupQueryAttention"])
def test_truncate_select_and_reset(spelling, device):
    both = ByHand(spelling, device, batch=2)
    both.step(6)
    both.step()
    both.truncate(4)
    both.step()
    both.state.select([1, 1, 0])
    both.cache = [x[[1, 1, 0]] for x in both.cache]
    both.step()
    both.assert_caches_agree()
    both.state.reset()
    both.cache = [x[:1, :, :0] for x in both.cache]
    both.step(3)
    both.assert_caches_agree()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_nan_past_the_length_reaches_no_result(spelling, device):
    cache = normal(1, HEADS, 12, HEAD_WIDTH)
    cache[:, :, 3:] = np.nan
    both = ByHand(spelling, device, initial=dict.fromkeys(PASTS, cache))
    both.cache = [cache] * len(PASTS)
    both.truncate(3)
    both.step()
    both.step()
    both.assert_caches_agree()
    assert np.isfinite(both.cache).all()


def test_states_of_one_session_keep_apart(device):
    first, second = ByHand("Concat", device), ByHand("Concat", device)
    second.state = first.session.state()
    first.step(3)
    second.step(7)
    for _ in range(3):
        first.step()
        second.step()


def test_a_call_that_fails_leaves_the_state_as_it_was(device):
    both = ByHand("Concat", device)
    both.step(4)
    with pytest.raises(hotloop.InputError, match="is out of range"):
        both.state.run(both.feed(1) | {"input_ids": np.array([[WORDS]])})
    with pytest.raises(hotloop.InputError, match="attention_mask"):
        both.state.run({"input_ids": np.array([[1]])})
    both.step()
    both.assert_caches_agree()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"links": {"nothing": "logits"}}, 'the input "nothing"'),
        ({"links": {PASTS[0]: "nothing"}}, 'the output "nothing"'),
        (
            {"links": {"input_ids": "logits"}},
            '"input_ids" .int64.* cannot take the output "logits"',
        ),
        ({"initial": {"input_ids": np.zeros((1, 1), np.int64)}}, '"input_ids" is not one of'),
        ({"initial": {PASTS[0]: normal(1, 3, 2, HEAD_WIDTH)}}, PASTS[0]),
        ({"capacity": -1}, "capacity is -1"),
    ],
    ids=str,
)
def test_a_wrong_link_is_named(options, message):
    with pytest.raises(hotloop.InputError, match=message):
        hotloop.Session(decoder_models.decoder("Concat"), device="cpu").state(**options)


def test_misuse_is_refused():
    both = ByHand("Concat", "cpu")
    both.step(2)
    for misuse, message in [
        (lambda: both.state.truncate(3), "cannot keep 3 positions"),
        (lambda: both.state.select([1]), "has 1 rows"),
        (lambda: both.state.get("input_ids"), '"input_ids" is not one of'),
        (lambda: both.state.run(both.feed(1) | {PASTS[0]: both.cache[0]}), "is linked"),
    ]:
        with pytest.raises(hotloop.InputError, match=message):
            misuse()
    both.step()


RECURRENT = """
    recurrent (float[batch, 3] x, float[batch, 3] memory)
        => (float[batch, 3] y, float[batch, 3] next) {
        next = Add (x, memory)
        y = Mul (next, memory)
    }
"""


@pytest.mark.simulated
def test_state_of_a_fixed_size(device):
    state, memory = load(parse(RECURRENT), device).state({"memory": "next"}), np.zeros((2, 3))
    for seed in range(4):
        x = normal(2, 3, seed=seed)
        assert_close(state.run({"x": x})["y"], (x + memory) * memory)
        memory += x
    assert_close(state.get("memory"), memory)


SCATTERING = """
    scattering (float[2, 6, 4] past_rows, float[2, n, 4] rows, int64[2] at)
        => (float[2, 4] total, float[2, 6, 4] present_rows) <int64[1] axes = {1}> {
        present_rows = TensorScatter <axis = 1> (past_rows, rows, at)
        total = ReduceSum <keepdims = 0> (present_rows, axes)
    }
"""


@pytest.mark.simulated
def test_tensor_scatter_writes_in_place(device):
    state, expected = load(parse(SCATTERING, 24), device).state(), np.zeros((2, 6, 4))
    for count, places in [(3, [0, 1]), (1, [3, 4]), (1, [0, 5])]:
        rows = normal(2, count, 4, seed=places[0])
        for row, place in enumerate(places):
            expected[row, place : place + count] = rows[row]
        assert_close(state.run({"rows": rows, "at": np.array(places)})["total"], expected.sum(1))
    assert_close(state.get("past_rows"), expected)


def test_a_failed_call_that_overwrote_entries_needs_a_reset(device):
    state = load(parse(SCATTERING, 24), device).state()
    feed = {"rows": normal(2, 1, 4), "at": np.array([0, 1])}
    state.run(feed)
    with pytest.raises(hotloop.InputError, match="out of range"):
        state.run(feed | {"at": np.array([0, 6])})
    with pytest.raises(hotloop.InputError, match="reset it"):
        state.run(feed)
    state.reset()
    assert_close(state.run(feed)["total"], feed["rows"].sum(1))


# As Optimum merges an encoder-decoder model's two decoders.
MERGED = """
    merged (float[batch, n, 4] x, float[batch, frames, 4] heard, bool[1] use_cache_branch,
            float[batch, past, 4] past_own, float[batch, frames_out, 4] past_heard)
        => (float[batch, 1, 4] y, float[batch, total, 4] present_own,
            float[batch, frames_out, 4] present_heard) <int64[1] axes = {1}> {
        y, present_own, present_heard = If (use_cache_branch) <
            then_branch = cached ()
                => (float[batch, 1, 4] a, float[batch, t, 4] b, float[0, 1, 4] c) {
                b = Concat <axis = 1> (past_own, x)
                c = Constant <value = float[0, 1, 4] {}> ()
                own = ReduceSum (b, axes)
                theirs = ReduceMean (past_heard, axes)
                a = Mul (own, theirs)
            },
            else_branch = first ()
                => (float[batch, 1, 4] d, float[batch, t, 4] e, float[batch, f, 4] f) {
                e = Identity (x)
                f = Neg (heard)
                d = ReduceSum (e, axes)
            }>
    }
"""


@pytest.mark.simulated
def test_an_empty_constant_keeps_the_encoders_keys(device):
    state, heard, x = load(parse(MERGED), device).state(), normal(2, 5, 4), normal(2, 6, 4)
    state.run({"x": x[:, :3], "heard": heard, "use_cache_branch": np.array([False])})
    for end in (4, 5, 6):
        feed = {"x": x[:, end - 1 : end], "heard": heard * 0, "use_cache_branch": np.array([True])}
        assert_close(state.run(feed)["y"][:, 0], x[:, :end].sum(1) * -heard.mean(1))
    assert_close(state.get("past_heard"), -heard)
    assert_close(state.get("past_own"), x)


def test_one_buffer_bound_as_past_and_present_is_updated_in_place(device):
    both = ByHand("GroupQueryAttention", device)
    provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
    model = decoder_models.decoder("GroupQueryAttention")
    session = hotloop.ort.InferenceSession(model, providers=[(provider, {"use_tf32": "0"})])
    binding, empty = session.io_binding(), np.zeros((1, HEADS, 32, HEAD_WIDTH), np.float32)
    buffers = [hotloop.ort.OrtValue.ortvalue_from_numpy(empty.copy(), device) for _ in PASTS]
    binding.bind_output("logits")
    for past, present, buffer in zip(PASTS, PRESENTS, buffers, strict=True):
        binding.bind_ortvalue_input(past, buffer)
        binding.bind_ortvalue_output(present, buffer)
    for tokens in (4, 1, 1):
        feed = both.feed(tokens)
        for name, x in feed.items():
            binding.bind_cpu_input(name, x)
        session.run_with_iobinding(binding)
        logits, *both.cache = both.peer.run(None, feed | dict(zip(PASTS, both.cache, strict=True)))
        assert_close(binding.get_outputs()[0].numpy(), logits, 1e-4)
    for buffer, expected in zip(buffers, both.cache, strict=True):
        assert_close(buffer.numpy()[:, :, :6], expected, 1e-4)
