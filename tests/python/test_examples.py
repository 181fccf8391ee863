import pytest

from instances import write_series
from support import RGB, ROOT, run_script

EXAMPLES = {
    "decode_and_encode.py": ("image", "(128, 128, 3) of uint8"),
    "data_loader.py": ("image", "1 images"),
    "dicom_series.py": ("series", "the volume is (5, 40, 48) of int16"),
    "dask_cluster.py": ("series", "slowest workers"),
}


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_it_runs(example, tmp_path):
    write_series(tmp_path)
    inputs = {"image": [RGB], "series": sorted(tmp_path.glob("slice*"))}
    kind, words = EXAMPLES[example.name]
    assert words in run_script(tmp_path, example.read_text(), *inputs[kind]).stdout
