"""What the scripts in the folder above share."""

import sys
from types import TracebackType

# The modules that pip knows under another name.
_PACKAGES = {
    "PIL": "pillow",
    "openjpeg": "pylibjpeg-openjpeg",
    "png": "pypng",
    "skimage": "scikit-image",
}


def _explain_missing_module(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        sys.__excepthook__(kind, error, traceback)
        return
    module = error.name.partition(".")[0]
    remedy = f"run `{sys.executable} -m pip install {_PACKAGES.get(module, module)}`"
    if module == "htscope":
        remedy = "run the script under scripts/with-python-package"
    print(f"error: this script needs the Python module {module}; {remedy}", file=sys.stderr)


# A script imports this package first, so the hook covers all its other imports.
sys.excepthook = _explain_missing_module
