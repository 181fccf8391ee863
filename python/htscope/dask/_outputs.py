"""The output folder, in which a file gets its final name only once it is complete."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from .._errors import InputError

SETTINGS = ".htscope-settings.json"


def _prefix(output: Path) -> str:
    return f".htscope-{hashlib.sha256(os.fsencode(output.name)).hexdigest()[:16]}"


def write_whole(output: Path, content: Callable[[IO[bytes]], object]) -> None:
    unfinished = output.with_name(f"{_prefix(output)}-{uuid.uuid4().hex}.part")
    try:
        with unfinished.open("xb") as file:
            content(file)
            file.flush()
            # Otherwise a power cut could leave the name on an empty file, which a rerun would skip.
            os.fsync(file.fileno())
        unfinished.replace(output)
    finally:
        unfinished.unlink(missing_ok=True)


def prepare(folder: Path, settings: dict[str, object], pairs: list[tuple[Path, Path]]) -> set[Path]:
    """Make the folder, and return the outputs that an earlier run with these settings has left."""
    inputs = {source.resolve() for source, _ in pairs}
    if clash := next((output for _, output in pairs if output.resolve() in inputs), None):
        raise InputError(f"the output {clash} is an input; choose another folder")
    finished, record = {output for _, output in pairs if output.is_file()}, folder / SETTINGS
    text = json.dumps(settings, sort_keys=True, default=repr)
    if not record.exists() and finished:
        cause = f"{min(finished)} exists, and no earlier run has written it"
        raise InputError(f"{cause}; remove it, or choose another folder")
    if record.exists() and (earlier := record.read_text()) != text and any(folder.glob("[!.]*")):
        cause = f"{folder} has the outputs of other settings, {earlier}"
        raise InputError(f"{cause}; choose another folder, or remove them and {SETTINGS}")
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(record, lambda file: file.write(text.encode()))
    return finished


def remove_unfinished(folder: Path, outputs: Iterable[Path]) -> None:
    """Remove what killed workers have left of these outputs."""
    prefixes = set(map(_prefix, outputs))
    for path in folder.glob(".htscope-*.part"):
        if path.name.rpartition("-")[0] in prefixes:
            path.unlink(missing_ok=True)
