"""The PyTorch peers: eager, graph (eager replayed as a CUDA graph) and compile (torch.compile with
frozen weights, replayed likewise).

All may use TF32, as ONNX Runtime and TensorRT do by default, and cuDNN's search. The two graph
peers copy through pinned buffers: they stand for a user who has tuned by hand.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Any

import torch
from torch._dynamo import callback

from bench.cases import Array
from bench.store import Store
from bench.timing import Job, Measurement, measure, microseconds
from bench.zoo import core

Net = Callable[[torch.Tensor], torch.Tensor]


class InHalves(torch.nn.Module):
    """fp16 inside and float32 at the ends, as the ONNX model of an fp16 case is."""

    def __init__(self, net: torch.nn.Module) -> None:
        super().__init__()
        self.net = net.half()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.net(x.half() if x.is_floating_point() else x).float()


class Graphed:
    def __init__(self, net: Net, x: torch.Tensor) -> None:
        self._net = net  # The graph names its weights but does not own them.
        self._staged, self._resident = x.pin_memory(), x.cuda()
        for _ in range(3):
            net(self._resident)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._result = net(self._resident)
        self._landed = torch.empty_like(self._result, device="cpu").pin_memory()

    def __call__(self, x: Array) -> Array:
        self._staged.copy_(torch.from_numpy(x))
        self._resident.copy_(self._staged, non_blocking=True)
        self._graph.replay()
        self._landed.copy_(self._result, non_blocking=True)
        torch.cuda.synchronize()
        return self._landed.numpy()

    def without_copies(self) -> None:
        self._graph.replay()
        torch.cuda.synchronize()


@contextmanager
def gpu_alone_unless_compiling(store: Store) -> Iterator[None]:
    """Compilations overlap, but the searches that follow them take turns."""
    with ExitStack() as turn:

        @callback.on_compile_start
        def give_up(event: Any) -> None:
            if event.callback_trigger == callback.CallbackTrigger.DYNAMO:
                turn.close()

        @callback.on_compile_end
        def take_back(event: Any) -> None:
            if event.callback_trigger == callback.CallbackTrigger.DYNAMO:
                turn.close()
                turn.enter_context(store.turn("gpu", alone=True))

        yield
        callback.callback_handler.clear()


def load_libraries() -> None:
    """Takes seconds, which need not be spent while others wait for the GPU."""
    x = torch.ones(8, 8, 8, 8, device="cuda")
    torch.nn.functional.conv2d(x @ x, x).cpu()


class TorchPeer:
    def prepare(self, job: Job, peer: str) -> None:
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
        torch.set_grad_enabled(False)
        net, x = self._load(job), torch.from_numpy(job.store.feed(job.case)["input"])
        self._run: Callable[[Array], Array]
        if peer == "compile":
            if x.dim() == 4:
                net = net.to(memory_format=torch.channels_last)
            with gpu_alone_unless_compiling(job.store):
                compiled = torch.compile(net, dynamic=False, options={"freezing": True})
                self._run = Graphed(compiled, x)
        elif peer == "graph":
            with job.store.turn("gpu", alone=True):
                self._run = Graphed(net, x)
        else:
            self._run = lambda x: net(torch.from_numpy(x).to(job.device)).cpu().numpy()
            if job.device != "cpu":
                with job.store.turn("gpu", alone=True):
                    self._run(x.numpy())

    def measure(self, job: Job) -> Measurement:
        run, x = self._run, job.store.feed(job.case)["input"]
        result = measure(job, lambda: {"output": run(x)}, "fp32" if job.device == "cpu" else "tf32")
        if isinstance(run, Graphed):
            result.details["compute_us"] = median(microseconds(run.without_copies, job.seconds / 7))
        return result

    @staticmethod
    def _load(job: Job) -> torch.nn.Module:
        threads = job.threads or torch.get_num_threads()
        net = core.build((job.case.core() or job.case).model).to(job.device)
        if job.case.kind == "fp16":
            net = InHalves(net)
        torch.set_num_threads(threads)
        if job.device != "cpu":
            load_libraries()
        return net
