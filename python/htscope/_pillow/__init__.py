"""The plug-in for Pillow, which is imported only when it is asked for."""

from typing import Unpack

from .._options import RunOptions, require_run_options


def register_pillow(**options: Unpack[RunOptions]) -> None:
    """Have `PIL.Image.open` decode HTJ2K and JPEG 2000 with htscope, and `save` write `.jph`.

    `image.reduce = 2` before loading decodes a quarter of each side, and `thumbnail` chooses a
    reduction by itself. The options are `Decoder`'s; a later call replaces them.
    """
    require_run_options(options)
    try:
        import PIL.Image  # noqa: F401
    except ImportError as error:
        raise ImportError("this needs Pillow: pip install 'htscope[pillow]'") from error
    from . import plugin

    plugin.register(options)
