"""A remedy names only keywords that the function which was called has."""

import ast
import inspect
import re
import typing

import pytest
from pydicom.pixels import pixel_array

import htscope
import htscope.dask
from htscope.dask import _files
from instances import instance
from support import ROOT, SMALL, noise

FRAME = noise((40, 48))
SERIES = instance([FRAME])
SOURCES = [ROOT / "python/htscope", ROOT / "bindings/python/src"]
needs_sources = pytest.mark.skipif(not SOURCES[1].is_dir(), reason="needs the sources")


def keywords_of(function):
    keywords = set()
    for name, parameter in inspect.signature(function).parameters.items():
        is_rest = parameter.kind is parameter.VAR_KEYWORD
        keywords |= set(
            typing.get_args(parameter.annotation)[0].__annotations__ if is_rest else [name]
        )
    return keywords


def remedy_of(call):
    try:
        result = call()
    except htscope.Error as error:
        result = error
    return str(result).rpartition("; ")[2]


def through_pydicom(**options):
    htscope.register_pydicom(**options)
    try:
        return pixel_array(SERIES, decoding_plugin="htscope")
    except RuntimeError as error:
        return error
    finally:
        htscope.register_pydicom()


IN_REQUESTS = "raise max_memory, or use a Request's reduce or a Request's region"
OVER_THE_BUDGET = {
    "decode": (
        lambda **options: htscope.decode(SMALL, **options),
        "raise max_memory, or use reduce or region",
    ),
    "decode_batch": (lambda **options: htscope.decode_batch([SMALL], **options), IN_REQUESTS),
    "decode_iter": (lambda **options: list(htscope.decode_iter([SMALL], **options)), IN_REQUESTS),
    "decode_into": (
        lambda **options: htscope.Decoder(**options).decode_into(
            [SMALL], htscope.decode(SMALL)[None]
        ),
        IN_REQUESTS,
    ),
    "encode": (lambda **options: htscope.encode(FRAME, **options), "raise max_memory"),
    "encode_batch": (
        lambda **options: htscope.encode_batch([FRAME], **options),
        "raise max_memory",
    ),
    "transcode": (lambda **options: htscope.transcode(SMALL, **options), "raise max_memory"),
    "read_series": (
        lambda **options: htscope.read_series(SERIES, **options),
        "raise max_memory, or use reduce",
    ),
    "pydicom": (through_pydicom, "raise max_memory"),
    "dask.read_image": (
        lambda **options: htscope.dask.read_image(SMALL, **options),
        "raise max_memory, or use reduce",
    ),
    "dask.decode_files": (
        lambda **options: _files._decode(0, [SMALL], options)[0],
        "raise max_memory, or use reduce",
    ),
}


@pytest.mark.parametrize("name", OVER_THE_BUDGET)
def test_a_remedy_keeps_the_alternatives_that_the_function_has(name):
    call, remedy = OVER_THE_BUDGET[name]
    assert remedy_of(lambda: call(max_memory=100)) == remedy


@needs_sources
def test_the_librarys_settings_are_named_only_for_functions_that_have_them():
    names = (ROOT / "src/error/setting.rs").read_text()
    names = names.partition("fn name(self)")[2].partition("\n    }")[0]
    keyword_of = dict(re.findall(r'Self::(\w+) => "(\w+)"', names))
    keyword_of |= {"RawComponents": "layout"}
    table = (SOURCES[1] / "vocabulary.rs").read_text().partition("match setting {")[2]
    arms = re.findall(
        r"([A-Z][\w |]+) =>(.*?)(?=\n {12}\S[\w |]* =>)", table.partition("\n}")[0], re.S
    )
    functions = {"Decode": htscope.decode, "Encode": htscope.encode, "Transcode": htscope.transcode}
    functions |= {"Slide": htscope.Slide.read, "Migrate": htscope.encode_dataset}
    checked = set()
    for settings, condition in arms:
        named = set(re.findall(r"Self::(\w+)", condition))
        # These two are worded without a keyword.
        for setting in set(settings.split(" | ")) - {"DeviceList", "Batch"}:
            is_for_the_others = "!=" in condition or condition.strip() == "true,"
            for call in functions.keys() - named if is_for_the_others else named:
                assert keyword_of[setting] in keywords_of(functions[call]), (setting, call)
                checked.add(setting)
    assert {"Device", "Region", "Step", "Plt"} <= checked


# The functions that can raise a source file's own texts. Any other file belongs to all of them.
RAISERS = {
    "_dicom/series.py": [htscope.read_series, htscope.dask.read_series],
    "dask/_arrays.py": [htscope.dask.read_image, htscope.dask.read_series],
    "_decoder.py": [htscope.decode_iter],
    "arrays.rs": [htscope.decode],
    "pixels.rs": [htscope.encode],
    "target.rs": [htscope.Decoder],
}


def texts_in(path):
    if path.suffix == ".rs":
        code = re.sub(r"//.*", "", path.read_text())
        return re.findall(r'"((?:[^"\\]|\\.)*)"', code)
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (
        node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings
    )
    return [node.value for node in constants if isinstance(node.value, str)]


def foreign_keywords(text, functions):
    """One in the brackets of another function is that function's."""
    foreign = []
    for owner, keyword in re.findall(r"(?:htscope\.(\w+)\()?\b([a-z_]+)=(?!=)", text):
        owners = [getattr(htscope, owner)] if owner else functions
        foreign += [keyword] * any(keyword not in keywords_of(each) for each in owners)
    return foreign


@needs_sources
def test_literal_remedies_name_only_keywords_of_the_functions_that_raise_them():
    assert foreign_keywords("use sort=False or htscope.decode(bpp=1)", [htscope.encode]) == [
        "sort",
        "bpp",
    ]
    everyone = [htscope.decode, htscope.encode, htscope.transcode, htscope.read_series]
    offences, remedies = [], 0
    for path in (
        path for folder in SOURCES for path in folder.rglob("*") if path.suffix in (".py", ".rs")
    ):
        functions = next((each for end, each in RAISERS.items() if path.match(end)), everyone)
        for text in texts_in(path):
            for advice in re.findall(r"\b(?:use|give|with|or|set|pass) [^;]*=.*", text):
                remedies += 1
                offences += [(path.name, each) for each in foreign_keywords(advice, functions)]
    assert remedies >= 5 and not offences
