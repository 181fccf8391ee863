"""Keeps remedies to the keywords of the function that the user called.

The extension module words an error for `decode`. Functions that are built on it have fewer
keywords, or take some only through a `Request`, and say so here while they call it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

PARTS = frozenset({"region", "reduce", "layers", "frame"})

_lacking: ContextVar[frozenset[str]] = ContextVar("lacking", default=frozenset())
_in_requests: ContextVar[bool] = ContextVar("in_requests", default=False)


@contextmanager
def without(*keywords: str) -> Iterator[None]:
    """For a function that decodes, but takes neither these keywords nor a `Request`."""
    token = _lacking.set(frozenset(keywords))
    try:
        yield
    finally:
        _lacking.reset(token)


@contextmanager
def parts_in_requests(applies: bool = True) -> Iterator[None]:
    """For a function that takes several images, each of which names its own part."""
    token = _in_requests.set(applies)
    try:
        yield
    finally:
        _in_requests.reset(token)


def as_the_caller_has(keyword: str, words: str) -> str | None:
    """Return how to name a keyword, for which `decode` has these words, or None to leave it out."""
    if lacking := _lacking.get():
        return None if keyword in lacking else words
    return f"a Request's {words}" if keyword in PARTS and _in_requests.get() else words
