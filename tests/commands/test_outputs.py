"""No --out replaces a file that rankscope did not write."""

import shutil
from pathlib import Path

import h5py
import pytest

import rankscope
from rankscope.errors import RankscopeError
from tests.centre.dumps import job, run, shared, size, write
from tests.traces import Trace, write_campaign

RELEASED = Path(__file__).parents[1] / "fixtures" / "outputs" / "0.1.0.tar.xz"
"""What the first release wrote for the commands below. Its report's page is cut short."""
FOLDERS = ("report", "allocation", "guidelines")
FILES = ("export", "share", "merge")


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    trace = Trace().step(1, 0, 100).operator("aten::mm", 5, 50).write(folder)
    summary = shared(folder / "summary.json", size(1, [("input_pipeline", "slow_input", 0.5)]))
    inputs = {"allocation": ["--sacct", write(folder, [job(1)])], "guidelines": [summary]}
    return lambda name, out: run(name, *inputs.get(name, [trace, "--workers=1"]), "--out", out)


def contents(folder):
    return {
        path: (path.is_symlink(), path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def files_in(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("name", FOLDERS)
def test_each_file_of_a_folder_is_refused_before_any_is_written(command, tmp_path, name):
    command(name, tmp_path / "ours")
    command(name, tmp_path / "ours")
    for at, file in enumerate(files_in(tmp_path / "ours")):
        out = tmp_path / str(at)
        if at % 2:
            shutil.copytree(tmp_path / "ours", out)
        (out / file).parent.mkdir(parents=True, exist_ok=True)
        (out / file).write_text("account,cause\nmy own notes on rankscope\n")
        before = contents(out)
        with pytest.raises(RankscopeError, match=f"holds the {file.name} of something else"):
            command(name, out)
        assert contents(out) == before


@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.parametrize("target", ["mine", "nothing"])
def test_a_link_in_a_folder_is_neither_replaced_nor_followed(command, tmp_path, name, target):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "index.html").symlink_to(target)
    before = contents(tmp_path)
    with pytest.raises(RankscopeError, match="of something else"):
        command(name, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", FILES)
def test_a_link_as_out_stands_for_its_file(command, tmp_path, name):
    link, file = tmp_path / "link", tmp_path / "file"
    link.symlink_to(file)
    file.write_text('{"notes": "on a", "format": "rankscope-summary", "rankscope_export": 1}')
    before = contents(tmp_path)
    with pytest.raises(RankscopeError, match="exists"):
        command(name, link)
    assert contents(tmp_path) == before
    file.unlink()
    command(name, file)
    command(name, link)
    assert link.is_symlink()


def test_fuse_refuses_before_it_compiles(tmp_path):
    trace = Trace()
    for at, name in ((10, "aten::exp"), (30, "aten::neg")):
        trace.operator(name, at, at + 5, **{"Input Dims": [[8]], "Input type": ["float"]})
        trace.kernel("k", at + 6, at + 9, launch=at + 1)
    (tmp_path / "row1.txt").write_text("mine")
    with pytest.raises(RankscopeError, match=r"row1\.txt of something else"):
        run("fuse", trace.write(tmp_path / "traces"), "--out", tmp_path)


@pytest.mark.parametrize("name", [*FOLDERS, *FILES])
def test_the_output_of_the_first_release_is_replaced(command, tmp_path, name):
    shutil.unpack_archive(RELEASED, tmp_path)
    shutil.copy(RELEASED.parents[1] / "stores" / "0.1.0.h5", tmp_path / "merge")
    written = tmp_path / name / "index.html" if name in FOLDERS else tmp_path / name
    before = written.stat().st_ino
    command(name, tmp_path / name)
    assert written.stat().st_ino != before


@pytest.mark.parametrize("kind", ["text", "hdf5"])
def test_a_users_store_h5_in_a_campaign_is_left_alone(tmp_path, kind):
    folder = write_campaign(tmp_path / "campaign", {"one": {"steps_ms": [[100]]}})
    (folder / "store.h5").write_text("mine")
    if kind == "hdf5":
        with h5py.File(folder / "store.h5", "w") as file:
            file["samples"] = [1, 2]
    before = contents(folder)
    assert list(rankscope.open(folder).table("runs")["step_us"]) == [100_000]
    assert contents(folder) == before
