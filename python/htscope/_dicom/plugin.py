"""The decoding plug-in, in the form that pydicom asks for."""

from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

from .._decoder import Decoder
from .._keywords import PARTS, without
from .._options import RunOptions
from .samples import check_fits, ict_as_rgb, interleave

SYNTAXES = [uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K]
DECODER_DEPENDENCIES = dict.fromkeys(SYNTAXES, ("htscope",))

# The runner option that saves the header's Photometric Interpretation. Decoding the first frame
# overwrites the original, which the later frames still need.
STATED_COLOURS = "htscope_stated_colours"

_options: RunOptions = {}


def register(comes_first: bool, options: RunOptions) -> None:
    global _options
    # Bad options should fail here, and not at each frame.
    Decoder._kept({**options, "layout": "components"})
    _options = options
    for decoder in map(get_decoder, SYNTAXES):
        if "htscope" not in decoder.available_plugins:
            decoder.add_plugin("htscope", (__name__, decode_frame.__name__))
        # pydicom tries its plug-ins in the order of this table, and has no call that changes it.
        plugins = decoder._available.items()
        decoder._available = dict(
            sorted(plugins, key=lambda it: (it[0] == "htscope") != comes_first)
        )


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(src: bytes, runner: DecodeRunner) -> bytearray:
    """Return the codestream's samples, with YBR_ICT and YBR_RCT as RGB. pydicom corrects signs."""
    with without(*PARTS, "layout"):
        components = Decoder._kept({**_options, "layout": "components"}).decode(src)
    frame = interleave(list(components), runner.rows, runner.columns, runner.samples_per_pixel)
    check_fits(frame, runner.bits_allocated)
    runner.set_option("bits_allocated", 8 * frame.itemsize)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
    stated = runner.get_option(STATED_COLOURS, runner.photometric_interpretation)
    runner.set_option(STATED_COLOURS, stated)
    if stated == "YBR_ICT":
        frame = ict_as_rgb(frame, src)
    if stated in ("YBR_ICT", "YBR_RCT"):
        runner.set_option("photometric_interpretation", "RGB")
    return bytearray(frame.astype(frame.dtype.newbyteorder("<"), copy=False).data)
