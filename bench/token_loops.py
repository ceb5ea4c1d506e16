"""The three ways to run a decoder's step on hotloop: held, advancing and plain."""

from statistics import fmean, median
from typing import Any

import numpy as np

import hotloop
from bench.accuracy import TOLERANCE, worst_error
from bench.cases import Feed, is_cache
from bench.timing import Call, Job, Measurement, measure, microseconds

_TOKENS = 256
_COLD = ("compiles", "binds", "allocations")


def _split(feed: Feed) -> tuple[Feed, Feed]:
    """The cache, and the other inputs."""
    cache = {name: x for name, x in feed.items() if is_cache(name)}
    return cache, {name: x for name, x in feed.items() if name not in cache}


def held(session: hotloop.Session, feed: Feed) -> Call:
    """Through a state, which goes back to the feed's position before each step."""
    cache, rest = _split(feed)
    total = rest["mask"].shape[1]
    past = total - rest["ids"].shape[1]
    state = session.state(initial=cache, capacity=total)

    def step() -> Feed:
        state.truncate(past)
        return state.run(rest)

    return step


def plain(session: hotloop.Session, feed: Feed, device: str) -> Call:
    """Through `run`, with the cache on the device. Only the other outputs come to the host."""
    cache, rest = _split(feed)
    given: dict[str, Any] = rest | cache
    if device != "cpu":
        given |= {name: hotloop.to_gpu(x) for name, x in cache.items()}
    return lambda: {
        name: np.asarray(y) for name, y in session.run(given).items() if not is_cache(name)
    }


class TokenLoops:
    """Making it compiles the ways that `held` is compared with."""

    def __init__(self, session: hotloop.Session, job: Job, feed: Feed) -> None:
        self._session, self._job = session, job
        self._plain = plain(session, feed, job.device)
        self._plain()
        self._state = session.state(capacity=_TOKENS)
        ids = np.random.default_rng(0).integers(0, 1000, (1, _TOKENS))
        mask = np.ones_like(ids)
        self._feeds = [{"ids": ids[:, [n]], "mask": mask[:, : n + 1]} for n in range(_TOKENS)]
        self._as_a_prompt = self._state.run({"ids": ids, "mask": mask})
        self._advance()

    def measure(self, precision: str) -> dict[str, Measurement]:
        return {"advancing": self._advancing(), "plain": measure(self._job, self._plain, precision)}

    def _advance(self) -> Feed:
        self._state.truncate(0)
        for feed in self._feeds:
            outputs = self._state.run(feed)
        return outputs

    def _middle_token(self) -> None:
        self._state.truncate(_TOKENS // 2 - 1)
        self._state.run(self._feeds[_TOKENS // 2 - 1])

    def _advancing(self) -> Measurement:
        """The mean token. The last one must agree with all the tokens given as one prompt."""
        before = self._session.stats()
        token = fmean(microseconds(self._advance, self._job.seconds)) / _TOKENS
        details = {name: float(n - before[name]) for name, n in self._session.stats().items()}
        details = {name: details[name] for name in _COLD}
        error, _ = worst_error(self._advance(), self._as_a_prompt)
        details["held_us"] = median(microseconds(self._middle_token, self._job.seconds))
        status = "ok" if error <= TOLERANCE["fp16"] else "wrong"
        return Measurement(status, "", token, 0, error, TOLERANCE["fp16"], details)
