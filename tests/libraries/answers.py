"""Prints a library's answers as JSON, with the name of the module that served as onnxruntime.

Each function imports its own library, since no environment has all of them.
"""
# ruff: noqa: PLC0415

import gzip
import io
import json
import os
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).parents[2]
LINES = ["Invoice 20417", "Total due: 318.50 EUR", "The quick brown fox", "jumps over the lazy dog"]
ENCODER = "Xenova/all-MiniLM-L6-v2"


def page(lines, size):
    image = Image.new("RGB", (18 * size, 2 * size * (len(lines) + 1)), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(size)
    for row, line in enumerate(lines):
        draw.text((size, size * (1 + 2 * row)), line, "black", font)
    return image


def encoded(image, file_format):
    file = io.BytesIO()
    image.save(file, file_format)
    return file.getvalue()


def file_types(_use_gpu):
    import magika

    sources = ["Makefile", "README.md", "pyproject.toml", "CMakePresets.json", "examples/demo.py"]
    contents = [(ROOT / name).read_bytes() for name in sources]
    contents += [encoded(page(LINES, 12), kind) for kind in ("PNG", "JPEG", "GIF", "BMP")]
    contents += [gzip.compress(contents[1], mtime=0), random.Random(0).randbytes(4096)]
    results = map(magika.Magika().identify_bytes, contents)
    return [{"text": str(result.output.label), "score": result.score} for result in results]


def text_lines(use_gpu):
    import rapidocr_onnxruntime

    engine = rapidocr_onnxruntime.RapidOCR(
        det_use_cuda=use_gpu, cls_use_cuda=use_gpu, rec_use_cuda=use_gpu
    )
    pages = [page(LINES, 32), page(LINES[:2], 45).rotate(180), page(LINES[2:], 24).rotate(4)]
    return [
        {"text": text, "score": float(score), "box": box}
        for image in pages
        for box, text, score in engine(np.asarray(image))[0]
    ]


def providers(use_gpu):
    return ["CUDAExecutionProvider" if use_gpu else "CPUExecutionProvider"]


def nearest(vectors):
    """For each of the lines, the other one that is most like it."""
    vectors = np.float32(vectors) / np.linalg.norm(vectors, axis=1, keepdims=True)
    others = (vectors @ vectors.T - 2 * np.eye(len(LINES))).argmax(1)
    return [{"text": LINES[i], "score": x.tolist()} for i, x in zip(others, vectors, strict=True)]


def fastembed_vectors(use_gpu):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import snapshot_download

    TextEmbedding.add_custom_model(ENCODER, PoolingType.MEAN, True, ModelSource(hf=ENCODER), 384)
    folder = snapshot_download(ENCODER, allow_patterns=["*.json", "onnx/model.onnx"])
    model = TextEmbedding(ENCODER, specific_model_path=folder, providers=providers(use_gpu))
    return nearest(list(model.embed(LINES, batch_size=3)))


def small_unet():
    """Stands in for rembg's U2-Net, whose file the model hub does not have."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 13]>
        unet (float[1, 3, 320, 320] x) => (float[1, 1, 320, 320] y)
        <float[4] twice = {1, 1, 2, 2}> {
            a = Conv <pads = [1, 1, 1, 1]> (x, w1)
            b = Relu (a)
            c = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (b)
            d = Conv <pads = [2, 2, 2, 2], dilations = [2, 2]> (c, w2)
            e = Resize <mode = "linear"> (d, , twice)
            f = Concat <axis = 1> (e, b)
            g = Conv <pads = [1, 1, 1, 1]> (f, w3)
            y = Sigmoid (g)
        }""")
    rng = np.random.default_rng(0)
    for name, channels in {"w1": (8, 3), "w2": (8, 8), "w3": (1, 16)}.items():
        weights = np.float32(rng.standard_normal((*channels, 3, 3)) / 8)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def cut_out(use_gpu):
    os.environ["NUMBA_DISABLE_JIT"] = "1"  # Or the import compiles a minute of unused matting.
    import rembg

    with tempfile.TemporaryDirectory() as home:
        os.environ["U2NET_HOME"] = home
        onnx.save(small_unet(), path := f"{home}/unet.onnx")
        session = rembg.new_session("u2net_custom", model_path=path, providers=providers(use_gpu))
        image = rembg.remove(page(LINES, 12), session=session)
    alpha = np.asarray(image)[..., 3]
    assert alpha.std() > 5
    return [{"text": image.mode, "alpha": alpha.tolist()}]


def optimum_vectors(use_gpu):
    """Before and after Optimum has run ONNX Runtime's optimiser on the model."""
    from optimum.onnxruntime import OptimizationConfig, ORTModelForFeatureExtraction, ORTOptimizer
    from transformers import AutoTokenizer

    def load(source, **options):
        return ORTModelForFeatureExtraction.from_pretrained(
            source, providers=providers(use_gpu), **options
        )

    tokens = AutoTokenizer.from_pretrained(ENCODER)(LINES, padding=True, return_tensors="pt")
    plain = load(ENCODER, subfolder="onnx", file_name="model.onnx")
    with tempfile.TemporaryDirectory() as folder:
        ORTOptimizer.from_pretrained(plain).optimize(
            OptimizationConfig(optimization_level=1), folder
        )
        models = [plain, load(folder, file_name="model_optimized.onnx", use_io_binding=True)]
        states = [model(**tokens).last_hidden_state.cpu() for model in models]
    sums = [(state * tokens["attention_mask"][..., None]).sum(1).numpy() for state in states]
    return [answer for vectors in sums for answer in nearest(vectors)]


def sentence_vectors(use_gpu):
    from sentence_transformers import SentenceTransformer

    options = {"file_name": "onnx/model.onnx", "provider": providers(use_gpu)[0]}
    return nearest(SentenceTransformer(ENCODER, backend="onnx", model_kwargs=options).encode(LINES))


LIBRARIES = {
    "magika": file_types,
    "rapidocr": text_lines,
    "fastembed": fastembed_vectors,
    "rembg": cut_out,
    "optimum": optimum_vectors,
    "sentence_transformers": sentence_vectors,
}

if __name__ == "__main__":
    library, device = sys.argv[1:]
    answers = LIBRARIES[library](device == "gpu")
    print(json.dumps({"engine": onnxruntime.__name__, "answers": answers}))
