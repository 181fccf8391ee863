"""Limits the remedies in error messages to the keywords of the function that the user called.

The extension module words its errors for `decode`. Functions that are built on `decode` have fewer
keywords, or take some only through a `Request`. They declare that here while they call it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

PARTS = frozenset({"region", "reduce", "layers", "frame"})

_lacking: ContextVar[frozenset[str]] = ContextVar("lacking", default=frozenset())
_in_requests: ContextVar[bool] = ContextVar("in_requests", default=False)


@contextmanager
def without(*keywords: str) -> Iterator[None]:
    """Leave out remedies with these keywords, for a function that lacks them and `Request`s."""
    token = _lacking.set(frozenset(keywords))
    try:
        yield
    finally:
        _lacking.reset(token)


@contextmanager
def parts_in_requests(applies: bool = True) -> Iterator[None]:
    """Word remedies for a function that takes several images, each with its own `Request`."""
    token = _in_requests.set(applies)
    try:
        yield
    finally:
        _in_requests.reset(token)


def as_the_caller_has(keyword: str, words: str) -> str | None:
    """Adapt `words`, which name a keyword of `decode`, to the caller. None means it has none."""
    if lacking := _lacking.get():
        return None if keyword in lacking else words
    return f"a Request's {words}" if keyword in PARTS and _in_requests.get() else words
