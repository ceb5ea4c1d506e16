"""The ONNX Runtime peers.

ort_cpu, ort_cuda and ort_trt have their provider's defaults and a plain `run`, except that a
decoder's cache is bound on the GPU. ort_tuned is the CUDA provider as an expert sets it up: fixed
sizes, channels-last, bound buffers, pinned copies, and a CUDA graph where the model allows one.
"""

from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from bench.cases import Feed, is_cache
from bench.timing import Call, Job, Measurement, measure

_CUDA = ["CUDAExecutionProvider"]
_PROVIDERS = {
    "ort_cpu": ["CPUExecutionProvider"],
    "ort_cuda": _CUDA,
    "ort_tuned": _CUDA,
    "ort_trt": ["TensorrtExecutionProvider", *_CUDA],
}
_THREADS_BESIDE_A_GPU = 4  # For the nodes that a GPU provider leaves to the CPU.


def open_session(
    path: Path,
    providers: list[str],
    threads: int,
    sizes: dict[str, int] | None = None,
    settings: dict[str, str] | None = None,
    exact_bytes: bool = False,
) -> Any:
    """Fixes the free axes named in `sizes`. It fails rather than fall back to another provider.

    Without `exact_bytes`, products of bytes saturate on a processor that lacks VNNI.
    """
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.x64quantprecision", f"{exact_bytes:d}")
    for axis, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(axis, size)
    chosen = [(provider, settings or {}) for provider in providers]
    session = onnxruntime.InferenceSession(path, options, providers=chosen, enable_fallback=0)
    if providers[0] not in session.get_providers():
        raise RuntimeError(f"{providers[0]} did not load")
    return session


def _plain(session: Any, feed: Feed) -> Call:
    names = [end.name for end in session.get_outputs()]
    return lambda: dict(zip(names, session.run(None, feed), strict=True))


def _with_cache_on_gpu(session: Any, feed: Feed) -> Call:
    """The decoder's first output must be the one that is not its cache."""
    names, binding = [end.name for end in session.get_outputs()], session.io_binding()
    cache = {
        name: onnxruntime.OrtValue.ortvalue_from_numpy(x, "cuda")
        for name, x in feed.items()
        if is_cache(name)
    }
    for name, value in cache.items():
        binding.bind_ortvalue_input(name, value)
    for name in names:
        binding.bind_output(name, "cuda" if is_cache(name) else "cpu")

    def call() -> Feed:
        for name in feed.keys() - cache.keys():
            binding.bind_cpu_input(name, feed[name])
        session.run_with_iobinding(binding)
        return {names[0]: binding.get_outputs_as_ortvaluevector()[0].numpy()}

    return call


def _tuned(path: Path, feed: Feed, wanted: Feed, threads: int, *, graph: bool) -> Call:
    """`wanted` sizes the outputs."""
    import torch  # noqa: PLC0415 (the other peers do without it)

    stream = torch.cuda.Stream()
    torch.cuda.set_stream(stream)
    resident = {name: torch.from_numpy(x).cuda() for name, x in feed.items()}
    resident |= {name: torch.from_numpy(y).cuda().zero_() for name, y in wanted.items()}
    for name in filter(is_cache, feed):  # One buffer with room to grow, updated in place.
        room = (0, 0, 0, feed["mask"].shape[1] - feed[name].shape[2])
        resident[name] = torch.nn.functional.pad(resident[name], room)
        resident[name.replace("past", "present")] = resident[name]
    sizes = {
        axis.dim_param: size
        for end in onnx.load(path, load_external_data=False).graph.input
        for axis, size in zip(end.type.tensor_type.shape.dim, resident[end.name].shape, strict=True)
        if axis.dim_param
    }
    settings = {"user_compute_stream": str(stream.cuda_stream), "prefer_nhwc": "1"}
    settings["enable_cuda_graph"] = f"{graph:d}"
    session = open_session(path, _CUDA, threads, sizes, settings)
    binding, options = session.io_binding(), onnxruntime.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    for name, x in resident.items():
        bind = binding.bind_input if name in feed else binding.bind_output
        bind(name, "cuda", 0, x.new_empty(0).cpu().numpy().dtype.type, tuple(x.shape), x.data_ptr())
    pinned = {name: x.cpu().pin_memory() for name, x in resident.items() if not is_cache(name)}
    sources = {name: torch.from_numpy(x) for name, x in feed.items() if not is_cache(name)}
    results = {name: pinned[name].numpy() for name in wanted}

    def call() -> Feed:
        for name, x in sources.items():
            resident[name].copy_(pinned[name].copy_(x), non_blocking=True)
        session.run_with_iobinding(binding, options)
        for name in results:
            pinned[name].copy_(resident[name], non_blocking=True)
        stream.synchronize()
        return results

    return call


class OrtPeer:
    def prepare(self, job: Job, peer: str) -> str | None:
        """Returns the reason if the peer is missing."""
        providers = _PROVIDERS[peer]
        if providers[0] not in onnxruntime.get_available_providers():
            return f"{providers[0]} is not installed"
        self._on_gpu, self._has_graph, self._note = peer != "ort_cpu", False, ""
        path, feed = job.store.model(job.case.model), job.store.feed(job.case)
        threads = job.threads or (_THREADS_BESIDE_A_GPU if self._on_gpu else 0)
        if peer == "ort_tuned":
            self._make = partial(_tuned, path, feed, job.store.load(job.case, "reference"), threads)
            try:
                self._call, self._has_graph = self._make(graph=True), True
            except Exception as refusal:  # For control flow, and for nodes on the CPU.
                self._drop_graph(refusal)
        elif self._on_gpu and any(map(is_cache, feed)):
            self._call = _with_cache_on_gpu(open_session(path, providers, threads), feed)
        else:
            self._call = _plain(open_session(path, providers, threads), feed)
        if peer == "ort_trt":  # Its first call builds engines, which can take minutes.
            with job.store.turn("gpu", alone=True):
                self._call()
        return None

    def _drop_graph(self, refusal: Exception) -> None:
        self._call, self._has_graph = self._make(graph=False), False
        self._note = f"no CUDA graph: {str(refusal)[-200:].strip()}"

    def _warm_up(self) -> None:
        for _ in range(3 if self._on_gpu else 0):
            self._call()

    def measure(self, job: Job) -> Measurement:
        # The first calls search for kernels and capture the graph, so they need the idle GPU too.
        try:
            self._warm_up()
        except Exception as refusal:  # An operator that waits for the GPU cannot be captured.
            if not self._has_graph:
                raise
            self._drop_graph(refusal)
            self._warm_up()
        result = measure(job, self._call, "tf32" if self._on_gpu else "fp32")
        result.note = "; ".join(filter(None, [result.note, self._note]))
        return result
