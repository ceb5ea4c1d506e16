"""The same calls, good and bad, on onnxruntime and hotloop.ort.

Each case is a function of the module. Both must return the same, or raise a class of the same name.
"""

import json
import queue
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.version import Version
from small_models import AFFINE, CONTAINERS, WEIGHTED, parse, single_node

import hotloop.ort

pytestmark = pytest.mark.simulated

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
PICK = "pick (float[n] x, int64[1] index) => (float[1] y) { y = Gather (x, index) }"
FOLD = "fold (float[n] x) => (float[2, 2] y) <int64[2] to = {2, 2}> { y = Reshape (x, to) }"
SUM = "sum (float[n] a, float[n] b) => (float[n] y) { y = Add (a, b) }"


def rows(count=2, dtype=np.float32):
    return np.arange(3 * count, dtype=dtype).reshape(count, 3)


def plain(value):
    """The value in a form that == compares strictly."""
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.name, "shape": value.shape, "values": value.tolist()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return value


class Side:
    """One of the two modules, with the providers that its sessions use."""

    def __init__(self, module, providers):
        self.module, self.providers = module, providers

    def __getattr__(self, name):
        return getattr(self.module, name)

    def open(self, model=WEIGHTED, options=None):
        source = parse(model) if isinstance(model, str) else model
        return self.InferenceSession(source, options, self.providers)

    def value(self, array):
        return self.OrtValue.ortvalue_from_numpy(array)


@pytest.fixture
def agree(device, tmp_path, monkeypatch):
    """Checks that a case ends alike on both sides, and that it raises only if it is meant to."""
    monkeypatch.chdir(tmp_path)

    def outcome(case, side):
        try:
            with warnings.catch_warnings(action="ignore"):
                return "returns", plain(case(side))
        except Exception as error:
            return "raises", type(error).__name__

    def check(case, ending="returns"):
        expected = outcome(case, Side(onnxruntime, [CPU]))
        assert expected[0] == ending, expected
        assert outcome(case, Side(hotloop.ort, [CUDA if device == "cuda" else CPU])) == expected

    return check


def each(name, cases):
    return pytest.mark.parametrize(name, cases.values(), ids=cases.keys())


def named(*functions):
    return {function.__name__: function for function in functions}


def described(session):
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(arg.name, arg.type, arg.shape, str(arg)) for arg in group] for group in groups]


def old_file():
    """Before IR version 4, every weight is listed as an input and none may be fed."""
    model = onnx.parser.parse_model(
        '<ir_version: 3, opset_import: ["" : 8]> '
        "old (float[3] x, float[3] w) => (float[3] y) <float[3] w = {1, 2, 3}> { y = Mul (x, w) }"
    )
    return model.SerializeToString()


@each(
    "model",
    {
        "plain": AFFINE,
        "initialiser": WEIGHTED,
        "hidden initialiser": old_file(),
        "containers": CONTAINERS,
        "scalar": "scalar (double x) => (double y) { y = Neg (x) }",
        "unknown rank": "free (float[] x) => (float[] y) { y = Neg (x) }",
        "unknown size": "free (float[?, 2] x) => (float[?, 2] y) { y = Neg (x) }",
    },
)
def test_declarations(agree, model):
    agree(lambda ort: described(ort.open(model)))


@pytest.mark.parametrize(
    "kind",
    [
        "bool",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "float16",
        "bfloat16",
        "float",
        "double",
        "float8e4m3fn",
        "float8e4m3fnuz",
        "float8e5m2",
        "float8e5m2fnuz",
    ],
)
def test_type_strings(agree, kind):
    def case(ort):
        value = ort.OrtValue.ortvalue_from_shape_and_type(
            [2], getattr(onnx.TensorProto, kind.upper())
        )
        session = ort.open(f"same ({kind}[2] x) => ({kind}[2] y) {{ y = Identity (x) }}")
        return described(session), value.data_type(), value.element_type()

    agree(case)


@pytest.mark.parametrize("filled", [False, True])
def test_metadata(agree, filled):
    model = onnx.load_from_string(parse(AFFINE))
    if filled:
        model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
        model.doc_string, model.graph.doc_string = "Scales.", "Two steps."
        onnx.helper.set_model_props(model, {"characters": "é\n字"})
    fields = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]
    agree(
        lambda ort: [
            getattr(ort.open(model.SerializeToString()).get_modelmeta(), name) for name in fields
        ]
    )


@each(
    "arguments",
    {
        "all outputs": (None, {"x": rows()}),
        "no names": ([], {"x": rows()}),
        "reordered": (["total", "y"], {"x": rows()}),
        "repeated": (("total", "total"), {"x": rows()}),
        "override": (None, {"x": rows(), "scale": np.float32([2, 3, 4])}),
        "None is left out": (None, {"x": rows(), "scale": None, "unknown": None}),
        "empty": (None, {"x": rows(0)}),
        "strided": (None, {"x": rows(4)[::-2]}),
        "column-major": (None, {"x": np.asfortranarray(rows())}),
        "broadcast": (None, {"x": np.broadcast_to(np.float32(2), (2, 3))}),
        "array subclass": (None, {"x": rows().view(np.recarray)}),
        "nested lists": (None, {"x": [[1, 2.5, True]]}),
        "list of float64 rows": (None, {"x": list(rows(dtype=np.float64))}),
    },
)
def test_good_calls(agree, arguments):
    agree(lambda ort: ort.open().run(*arguments))


@each(
    "arguments",
    {
        "unknown output": (["axes"], {"x": rows()}),
        "bare output name": ("y", {"x": rows()}),
        "missing input": (None, {}),
        "misspelt input": (None, {"X": rows()}),
        "extra input": (None, {"x": rows(), "z": rows()}),
        "constant": (None, {"x": rows(), "axes": np.int64([0])}),
        "dtype": (None, {"x": rows(dtype=np.float64)}),
        "rank": (None, {"x": rows()[0]}),
        "size": (None, {"x": rows().T}),
        "ragged": (None, {"x": [[1, 2, 3], [4]]}),
        "tuple": (None, {"x": ((1, 2, 3),)}),
        "number": (None, {"x": 1.0}),
        "text": (None, {"x": "1"}),
        "no dict": (None, [rows()]),
    },
)
def test_bad_calls(agree, arguments):
    agree(lambda ort: ort.open().run(*arguments), "raises")


@pytest.mark.parametrize(
    ("model", "feed", "ending"),
    [
        (PICK, {"x": [1, 2, 3], "index": [1.9]}, "returns"),
        (PICK, {"x": [1, 2, 3], "index": [3]}, "raises"),
        (FOLD, {"x": [1, 2, 3]}, "raises"),
        (SUM, {"a": [1, 2, 3], "b": [1]}, "returns"),
        (SUM, {"a": [1, 2, 3], "b": [1, 2]}, "raises"),
        (CONTAINERS, {"items": [rows()[0], rows()[1, :1]], "maybe": rows()[0, :2]}, "returns"),
        (CONTAINERS, {"items": []}, "returns"),
        (old_file(), {"x": rows()[0], "w": rows()[1]}, "raises"),
        pytest.param(
            single_node("Identity", np.dtype("uint8")),
            {"x": [300]},
            "raises",
            marks=pytest.mark.skipif(
                Version(onnxruntime.__version__) < Version("1.32"),
                reason="older releases of ONNX Runtime raise another class",
            ),
        ),
    ],
    ids=range(9),
)
def test_calls_of_other_models(agree, model, feed, ending):
    agree(lambda ort: ort.open(model).run(None, feed), ending)


def paths(ort):
    Path("model.onnx").write_bytes(parse(WEIGHTED))
    sources = "model.onnx", Path("model.onnx"), parse(WEIGHTED)
    sessions = [ort.InferenceSession(source, providers=[CPU]) for source in sources]
    return [(s._model_path, s._model_bytes, s._providers, s._provider_options) for s in sessions]


def subclass(ort):
    class Doubling(ort.InferenceSession):
        def __init__(self, model, **keywords):
            super().__init__(model, **keywords)
            self.name = self.get_inputs()[0].name

        def run(self, x):
            return super().run(["total"], {self.name: 2 * x})

    return Doubling(parse(WEIGHTED), providers=ort.providers, disabled_optimizers=["A"]).run(rows())


def forms_of_providers(ort):
    forms = [
        ([CPU],),
        ((CPU, CPU),),
        ([(CPU, {"arena_extend_strategy": "kSameAsRequested"})],),
        ([CPU], [{}]),
        (["OpenVINOExecutionProvider", CPU],),
        (CPU,),
        ([3],),
        ([CPU], [{}, {}]),
    ]
    sessions = [ort.InferenceSession(parse(WEIGHTED), None, *form) for form in forms]
    return [(session.get_providers(), session.get_provider_options()) for session in sessions]


def set_providers(ort):
    session = ort.open()
    session.set_providers([CPU])
    session.disable_fallback()
    return session.get_providers(), session.run(None, {"x": rows()})


def default_options(ort):
    def settings(options):
        ours = getattr(hotloop.ort, type(options).__name__)
        values = {name: getattr(options, name) for name in dir(ours) if not name.startswith("_")}
        return {key: getattr(x, "name", x) for key, x in values.items() if not callable(x)}

    return settings(ort.SessionOptions()), settings(ort.RunOptions())


def enumerations(ort):
    kinds = ort.GraphOptimizationLevel, ort.ExecutionMode, ort.ExecutionOrder
    return [{name: int(member) for name, member in kind.__members__.items()} for kind in kinds]


def needless_options(ort):
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(3)
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.intra_op_num_threads = options.inter_op_num_threads = np.int64(1)
    options.enable_mem_pattern = 0
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("key", "value")
    session = ort.open(options=options)
    return (
        session.run(None, {"x": rows()}, run_options),
        session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning"),
        session.get_session_options().enable_mem_pattern,
        run_options.get_run_config_entry("key"),
    )


def with_batch_of_two(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    return ort.open(options=options)


def fixed_size(ort):
    session = with_batch_of_two(ort)
    return described(session), session.run(None, {"x": rows(2)})


def saved_model(ort):
    options = ort.SessionOptions()
    options.optimized_model_filepath = f"{ort.__name__}.onnx"
    ort.open(options=options)
    return ort.open(Path(options.optimized_model_filepath)).run(None, {"x": rows()})


def profile(ort):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, "trace"
    session = ort.open(options=options)
    for _ in range(3):
        session.run(None, {"x": rows()})
    path = session.end_profiling()
    runs = [event for event in json.loads(Path(path).read_text()) if event["name"] == "model_run"]
    shapes = [({key: type(value) for key, value in run.items()}, run["cat"]) for run in runs]
    return path.startswith("trace_"), shapes, session.end_profiling(), ort.open().end_profiling()


def asynchronous(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.open(options=options)

    def answer(x):
        session.run_async(["total"], {"x": x}, lambda *given: answers.put(given), "mine")
        outputs, user_data, error = answers.get(timeout=60)
        return outputs, user_data, type(error), bool(error)

    good, bad = rows(), rows(dtype=np.int32)
    return answer(good), answer(bad)


def ort_values(ort):
    x = rows()
    value = ort.value(x)
    value.update_inplace(rows() + 1)
    session = ort.open()
    (total,) = session.run_with_ort_values(["total"], {"x": value})
    questions = (
        "numpy shape data_type element_type device_name tensor_size_in_bytes has_value is_tensor "
        "is_tensor_sequence is_sparse_tensor"
    )
    return (
        [[getattr(v, name)() for name in questions.split()] for v in (value, total)],
        [x, value.data_ptr() == x.ctypes.data, session.run(None, {"x": value})],
        [ort.value(x.T).numpy(), ort.value(np.array(1.5)).shape()],
        ort.OrtValue.ortvalue_from_shape_and_type((2, 0), np.int64).numpy(),
        ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([1]), 16).data_type(),
    )


def bound_by_name(ort):
    session = ort.open()
    binding, results = session.io_binding(), []
    for count in (2, 3):
        binding.bind_cpu_input("x", rows(2 * count)[::2])
        binding.bind_output("total")
        binding.bind_output("y", "cpu")
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        results += [binding.copy_outputs_to_cpu(), [v.numpy() for v in binding.get_outputs()]]
    binding.clear_binding_outputs()
    binding.bind_output("y")
    return results, [value.has_value() for value in binding.get_outputs()]


def bound_once(ort):
    session, x = ort.open(), rows()
    binding = ort.IOBinding(session)
    binding.bind_ortvalue_input("x", ort.value(x))
    binding.bind_output("total")
    session.run_with_iobinding(binding)
    (total,) = binding.get_outputs()
    first = total.numpy().copy()
    x += 1
    session.run_with_iobinding(binding)
    return first, total.numpy()


def bound_by_pointer(ort):
    session, x, y = ort.open(), rows(), np.zeros((2, 3), np.float32)
    total = ort.OrtValue.ortvalue_from_shape_and_type([2], np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("total", total)
    session.run_with_iobinding(binding)
    copies = binding.copy_outputs_to_cpu()
    x += 1
    session.run_with_iobinding(binding)
    return copies[0], y, total.numpy(), binding.get_outputs()[0].data_ptr() == y.ctypes.data


def one_buffer_in_and_out(ort):
    session, state = ort.open(), ort.value(rows())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(3):
        session.run_with_iobinding(binding)
    return state.numpy()


def inner_modules(ort):
    state = ort.capi.onnxruntime_pybind11_state
    names = (
        "Fail InvalidArgument NoSuchFile NoModel EngineError RuntimeException InvalidProtobuf "
        "ModelLoaded NotImplemented InvalidGraph EPFail"
    )
    return (
        [getattr(state, name).__name__ for name in names.split()],
        ort.capi._pybind_state.SessionOptions is ort.SessionOptions,
        ort.capi.onnxruntime_inference_collection.InferenceSession is ort.InferenceSession,
    )


@each(
    "case",
    named(
        paths,
        subclass,
        forms_of_providers,
        set_providers,
        default_options,
        enumerations,
        needless_options,
        fixed_size,
        saved_model,
        profile,
        asynchronous,
        ort_values,
        bound_by_name,
        bound_once,
        bound_by_pointer,
        one_buffer_in_and_out,
        inner_modules,
    ),
)
def test_good_programs(agree, case):
    agree(case)


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    ort.open().run(None, {"x": rows()}, options)


@each(
    "case",
    {
        "no file": lambda ort: ort.open(Path("absent.onnx")),
        "not ONNX": lambda ort: ort.open(b"junk"),
        "cut short": lambda ort: ort.open(parse(AFFINE)[:50]),
        "no model": lambda ort: ort.InferenceSession(3),
        "providers as options": lambda ort: ort.InferenceSession(parse(AFFINE), [CPU]),
        "no provider": lambda ort: ort.open().set_providers([3]),
        "too many options": lambda ort: ort.open().set_providers([CPU], [{}, {}]),
        "misspelt option": lambda ort: setattr(ort.SessionOptions(), "threads", 1),
        "text for a count": lambda ort: setattr(ort.SessionOptions(), "intra_op_num_threads", "1"),
        "number for a level": lambda ort: setattr(ort.SessionOptions(), "execution_mode", 1),
        "no session entry": lambda ort: ort.SessionOptions().get_session_config_entry("key"),
        "no run entry": lambda ort: ort.RunOptions().get_run_config_entry("key"),
        "severity": lambda ort: ort.set_default_logger_severity(7),
        "fixed size": lambda ort: with_batch_of_two(ort).run(None, {"x": rows(3)}),
        "terminated": terminated,
        "async without input": lambda ort: ort.open().run_async(None, {}, print, None),
        "value of a list": lambda ort: ort.value([1.0]),
        "value of text": lambda ort: ort.value(np.array(["a"])),
        "update of another size": lambda ort: ort.value(rows()).update_inplace(rows(3)),
        "negative size": lambda ort: ort.OrtValue.ortvalue_from_shape_and_type([-2], np.float32),
        "no such type": lambda ort: ort.OrtValue.ortvalue_from_shape_and_type([2], 99),
    },
)
def test_bad_programs(agree, case):
    agree(case, "raises")


SPARE = np.zeros(64, np.float64)


@each(
    "step",
    {
        "no output": ("clear_binding_outputs",),
        "no input": ("clear_binding_inputs",),
        "unknown input": ("bind_cpu_input", "z", rows()),
        "unknown output": ("bind_output", "z"),
        "input dtype": ("bind_cpu_input", "x", rows(dtype=np.float64)),
        "list": ("bind_cpu_input", "x", [[1, 2, 3]]),
        "output shape": ("bind_output", "y", "cpu", 0, np.float32, (4, 3), SPARE.ctypes.data),
        "output dtype": ("bind_output", "y", "cpu", 0, np.float64, (2, 3), SPARE.ctypes.data),
        "pointer alone": ("bind_output", "y", "cpu", 0, None, None, SPARE.ctypes.data),
        "null pointer": ("bind_output", "y", "cpu", 0, np.float32, (2, 3), 0),
    },
)
def test_bad_bindings(agree, step):
    def case(ort):
        session = ort.open()
        binding = session.io_binding()
        binding.bind_cpu_input("x", rows())
        binding.bind_output("y")
        getattr(binding, step[0])(*step[1:])
        session.run_with_iobinding(binding)

    agree(case, "raises")
    assert not SPARE.any()


@each("options", {"unversioned": {}, "versioned": {"max_version": (1, 0)}})
def test_a_bare_capsule(agree, options):
    def case(ort):
        x = rows()
        # ONNX Runtime may know only the unversioned kind.
        value = ort.OrtValue.from_dlpack(
            x.__dlpack__(**options if ort.module is hotloop.ort else {})
        )
        return ort.open().run(None, {"x": value}), value.data_ptr() == x.ctypes.data

    agree(case)


def test_a_capsule_with_strides(agree):
    agree(lambda ort: ort.OrtValue.from_dlpack(rows().T.__dlpack__()), "raises")


def test_what_is_no_capsule_is_refused():
    """Some releases of ONNX Runtime crash on it."""
    with pytest.raises(TypeError, match="capsule"):
        hotloop.ort.OrtValue.from_dlpack(3)


PRODUCT = "product (float[n, 3] x) => (float[n, 300] y) { y = MatMul (x, w) }"
WEIGHTS = np.arange(900, dtype=np.float32).reshape(3, 300)


def product(folder=None):
    """Its weights are in a file of `folder`, if there is one."""
    model = onnx.load_from_string(parse(PRODUCT))
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    if folder:
        Path(folder).mkdir(exist_ok=True)
        Path(folder, "w.bin").unlink(missing_ok=True)
        onnx.save(model, f"{folder}/model.onnx", save_as_external_data=True, location="w.bin")
    return model.SerializeToString()


def with_a_folder(ort):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", "data")
    return ort.open(product("data"), options).run(None, {"x": rows()})


def with_an_initialiser(ort):
    options, value = ort.SessionOptions(), ort.value(-WEIGHTS)
    options.add_initializer("w", value)
    options.add_initializer("of another model", value)
    return ort.open(product(), options).run(None, {"x": rows()})


def with_external_initialisers(ort):
    options, value = ort.SessionOptions(), ort.value(-WEIGHTS)
    options.add_external_initializers(["w"], [value])
    return ort.open(product("out of reach"), options).run(None, {"x": rows()})


@each("case", named(with_a_folder, with_an_initialiser, with_external_initialisers))
def test_weights_that_the_options_supply(agree, case):
    agree(case)


@pytest.mark.parametrize("shape", [(), (1,), (2, 1)])
def test_an_input_declared_as_a_scalar_takes_any_shape(agree, shape):
    model = "scalar (float x) => (float[] y) { y = Neg (x) }"
    agree(lambda ort: ort.open(model).run(None, {"x": np.ones(shape, np.float32)}))
