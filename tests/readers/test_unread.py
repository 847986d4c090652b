"""Profiles that are not read are named, with the way to one that is."""

import shutil

import pytest

import rankscope
from rankscope._app.report import publish
from rankscope._pipeline.readers import registry
from rankscope._pipeline.readers.stream import Unreadable
from tests.profiles import SAMPLES, written

# The first four binary ones are from ncu 2026.1, TensorFlow 2.21, OTF2 3.2 and Perfetto's builder.
STARTS = {
    "Nsight Compute.*no conversion.*ncu --import": bytes.fromhex(
        "4e565200020000000807910000000800"
    ),
    "Compute": b'==PROF== Start\n"ID","Process ID","Process Name","Host Name","Kernel Name"',
    "XPlane.*pip install xprof": b"\n,\x12\x0e/host:metadata*\x12\x08\x01\x12\x0e\x08\x01",
    "an OTF2 archive.*from_otf2": bytes.fromhex("03424f54463200030203020000001000"),
    "Perfetto.*traceconv json": bytes.fromhex("0a0a400550015a04ba010178"),
    "statistics.*kernel_trace.csv": b'"Name","Calls","TotalDurationNs","AverageNs"\n"a",1,2,2\n',
    "rocprof or rocprofv2": b'"Index","KernelName","gpu-id","queue-id"\n',
    "report or an export.*perf script": b"# To display the header\n#\n# Total Lost Samples: 0\n",
    "an export.*perf script": b'{\n\t"linux-perf-json-version": 1,\n',
    "a LiteRT model.*benchmark_model": b"\x1c\0\0\0TFL3\0\0",
}


@pytest.mark.parametrize("said", STARTS)
def test_a_format_is_named_by_its_content(said, tmp_path):
    with pytest.raises(Unreadable, match=said):
        list(registry.read(written(tmp_path / "file", STARTS[said])))


def test_each_is_named_in_a_folder_of_traces_and_first_in_one_without(tmp_path):
    for number in range(12):
        written(tmp_path / f"{number}.log", "no profile")
    written(tmp_path / "kernels.ncu-repz", b"\x28\xb5\x2f\xfd\0")
    written(tmp_path / "vm.xplane.pb", STARTS["XPlane.*pip install xprof"])
    with pytest.raises(rankscope.RankscopeError, match=r"(?s)Nsight Compute.*XPlane.*0\.log"):
        rankscope.open(tmp_path, workers=1)
    shutil.copy(SAMPLES / "kineto" / "trace.json", tmp_path)
    summary = " ".join(publish([tmp_path], tmp_path / "report", with_details=True).details)
    assert "Nsight Compute" in summary
    assert "XPlane" in summary
