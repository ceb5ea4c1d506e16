"""Calls beside another library that is capturing a CUDA graph, as torch.cuda.graph does."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from text_models import load, normal, parse

pytestmark = pytest.mark.simulated

NON_BLOCKING, GLOBAL_MODE = 1, 0


def test_a_call_neither_fails_nor_spoils_a_capture_in_the_global_mode(gpu):
    model = parse("g (float[n] x) => (float[] y) { y = Abs(x) }")
    warm = load(model, gpu)
    warm.run({"x": normal(8)})
    cuda = ctypes.CDLL("libcuda.so.1")
    context, stream, graph = (ctypes.c_void_p() for _ in range(3))
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    assert cuda.cuStreamCreate(ctypes.byref(stream), NON_BLOCKING) == 0

    def calls():
        for session, size in [(warm, 8), (warm, 40_000), (load(model, gpu), 8)]:
            np.testing.assert_array_equal(session.run({"x": normal(size)})["y"], abs(normal(size)))
        mode = ctypes.c_int(GLOBAL_MODE)
        assert cuda.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode)) == 0
        return mode.value

    assert cuda.cuStreamBeginCapture_v2(stream, GLOBAL_MODE) == 0
    try:
        with ThreadPoolExecutor() as pool:
            assert pool.submit(calls).result() == GLOBAL_MODE
    finally:
        ended = cuda.cuStreamEndCapture(stream, ctypes.byref(graph))
        cuda.cuGraphDestroy(graph)
        cuda.cuStreamDestroy_v2(stream)
        cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    assert ended == 0
