"""How far an output is from its reference, and how far it may be."""

import math

import numpy as np

from bench.cases import Array, Case, Feed
from bench.store import Store

# The largest relative L2 error that counts as right. TF32 and fp16 both keep 11 bits of a product's
# factors, and deep networks gather several times 2**-11.
TOLERANCE = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2}

_MOST_TOLERATED = 0.5  # An output of zeros has an error of 1, and must never pass.
_FLIPPED_DETECTIONS = 3


def relative_error(result: Array, reference: Array) -> float:
    """The relative L2 error.

    It is infinite for a wrong shape, a value that is not finite, and an integer that differs.
    """
    if result.shape != reference.shape or not np.isfinite(result).all():
        return math.inf
    if reference.dtype.kind in "biu":
        return 0 if np.array_equal(result, reference) else math.inf
    reference = reference.astype(np.float64)
    # Not np.linalg.norm: the threads of BLAS would go on spinning while the next call is timed.
    return math.sqrt(np.square(result - reference).sum() / max(np.square(reference).sum(), 1e-18))


def worst_error(outputs: Feed, references: Feed) -> tuple[float, str]:
    """The largest error of an output that has a reference, and that output's name."""
    return max(
        (relative_error(outputs[name], reference) if name in outputs else math.inf, name)
        for name, reference in references.items()
    )


def tolerance(store: Store, case: Case, precision: str) -> float:
    """The largest error that counts as right, for an engine that computes at `precision`."""
    rounding = TOLERANCE["fp16" if case.kind == "fp16" else precision]
    if case.kind == "int8":
        # A last bit moves a value to the next integer, that moves others, and after a few layers
        # two right engines round independently. Each is then as far from the float model as
        # quantising took the reference, and they are the square root of 2 times that apart.
        references, floats = store.load(case, "reference"), store.load(case, "unquantised")
        allowance = 1.5 * worst_error(references, floats)[0]
    elif case.kind == "detector":
        # Rounding moves a box across a threshold, which shifts the later sorted scores by a place.
        (scores,) = store.load(case, "reference").values()
        allowance = relative_error(scores[_FLIPPED_DETECTIONS:], scores[:-_FLIPPED_DETECTIONS])
    else:
        return rounding
    return min(max(rounding, allowance), _MOST_TOLERATED)
