"""Rewrites a float32 model in place, with the tools that published models went through."""

from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.onnx_model import OnnxModel

from bench.cases import Feed


def fp16(path: Path, _feed: Feed) -> None:
    """As ONNX Runtime's converter leaves a model: fp16 inside, float32 at the ends."""
    model = OnnxModel(onnx.load(path))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))


class _FirstRow(quantization.CalibrationDataReader):
    def __init__(self, feed: Feed) -> None:
        self._left = [{name: x[:1] for name, x in feed.items()}]

    def get_next(self) -> Feed | None:
        return self._left.pop() if self._left else None


def static_int8(path: Path, feed: Feed) -> None:
    """QuantizeLinear and DequantizeLinear pairs, symmetric so that TensorRT takes them too."""
    options = {"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False}
    samples = _FirstRow(feed)
    quantization.quantize_static(path, path, samples, per_channel=True, extra_options=options)


def dynamic_int8(path: Path, _feed: Feed) -> None:
    """The usual `model_quantized.onnx` of the Hugging Face hub."""
    quantization.quantize_dynamic(path, path)
