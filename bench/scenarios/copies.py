"""Pinned arrays, chained models, and the choice of device."""

from collections.abc import Iterator
from functools import partial

import hotloop
from bench.accuracy import relative_error
from bench.cases import CORE, Array
from bench.cpu import models_and_feeds
from bench.scenarios.stage import Result, Stage, feed_of, once


def pinned(stage: Stage) -> Iterator[Result]:
    import torch  # noqa: PLC0415 (only this scenario needs it)

    session, frame = stage.session("preprocess"), feed_of("preprocess")["input"]
    feed = {"input": hotloop.pinned_empty(frame.shape, frame.dtype)}
    feed["input"][:] = frame
    source, target = (
        torch.from_numpy(x).pin_memory() for x in (frame, session.run(feed)["output"])
    )
    inward, outward = source.cuda(), target.cuda()

    def transfer() -> None:
        inward.copy_(source, non_blocking=True)
        target.copy_(outward, non_blocking=True)
        torch.cuda.synchronize()

    ours, bare = stage.median(partial(session.run, feed)), stage.median(transfer)
    note = f"{ours:.0f} against {bare:.0f} us"
    yield Result(
        "`preprocess` from `pinned_empty` over its bare transfers", ours / bare, 1.25, note=note
    )


def chained(stage: Stage) -> Iterator[Result]:
    names, feed = ("preprocess", "resnet50_any_size"), feed_of("preprocess")
    first, second = map(stage.session, names)
    chain = hotloop.chain(*map(stage.store.model, names), device="cuda")

    def apart() -> Array:
        scores: Array = second.run({"input": first.run(feed)["output"]})["output"]
        return scores

    scores = chain.run(feed)["output"]
    moved = chain.stats()["bytes_in"] + chain.stats()["bytes_out"]
    one, two = stage.median(partial(chain.run, feed)), stage.median(apart)
    note = f"{one:.0f} against {two:.0f} us"
    yield Result("`preprocess` chained into `resnet50` over two calls", one / two, 0.8, note=note)
    yield Result(
        "Bytes moved beyond the frame and the scores",
        moved - feed["input"].nbytes - scores.nbytes,
        0,
    )
    yield Result("Error against the two calls", relative_error(scores, apart()), 1e-2)


def auto(stage: Stage) -> Iterator[Result]:
    for name, path, feed in models_and_feeds(stage.store, CORE, stage.public_models):
        session = hotloop.Session(path)
        session.run(feed)
        chosen = stage.median(partial(session.run, feed))
        note = f"{session.device} {chosen:.0f} us"
        other = chosen
        if chosen < 1000 or session.device == "cpu":  # No CPU is near a GPU on a longer call.
            rival = hotloop.Session(path, device="cuda" if session.device == "cpu" else "cpu")
            call = partial(rival.run, feed)
            call()
            other = min(once(call), once(call))
            other = stage.median(call) if other < 20 * chosen else other
            note += f", {rival.device} {other:.0f} us"
        yield Result(
            f"`auto` over the better device: `{name}`", max(chosen / other, 1), 1.2, note=note
        )
