"""The libraries and programs with which people really save."""

import os
import platform
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.campaign.project import until
from tests.snapshots import snapshot

SAVES = """
import ctypes, gzip, os, pickle, shutil, sqlite3, sys, tarfile
import h5py, numpy as np, safetensors.torch, torch, torch.distributed.checkpoint as dcp

def load():
    state = {"w": torch.zeros(1)}
    dcp.load(state, checkpoint_id="dcp", no_dist=True)
    with h5py.File("m.h5") as h5, tarfile.open("m.tar") as tar:
        in_h5, in_tar = len(h5), len(tar.getnames())
    return [
        int(state["w"]), int(torch.load("m.pt")), int(np.load("m.npy")[0]), in_h5, in_tar,
        int(safetensors.torch.load_file("m.safetensors")["w"]), int(np.load("m.npz")["w"]),
        int(np.fromfile("m.map", "u1")[0]), len(gzip.open("m.gz").read()), os.path.getsize("m.c"),
        sqlite3.connect("m.db").execute("select count(*) from t").fetchone()[0],
        int(torch.load("latest")), int(torch.jit.load("m.jit").bias),
    ]

def save(n):
    w = torch.full([1], float(n))
    torch.save(w, "m.pt")
    dcp.async_save({"w": w}, checkpoint_id="dcp", no_dist=True).result()
    safetensors.torch.save_file({"w": w}, "m.safetensors")
    np.save("m.npy", w), np.savez("m.npz", w=n)
    np.memmap("m.map", mode="r+" if n > 1 else "w+", shape=1)[0] = n
    with h5py.File("m.h5", "a") as h5, tarfile.open("m.tar", "a") as tar:
        h5[str(n)] = n
        tar.add("m.pt", str(n))
    with gzip.open("m.gz", "ab") as file:
        file.write(b"x")
    with sqlite3.connect("m.db") as db:
        db.execute("create table if not exists t (n)"), db.execute("insert into t values (1)")
    libc = ctypes.CDLL("libc.so.6")
    libc.write(libc.open(b"m.c", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644), b"x", 1)
    layer = torch.nn.Linear(1, 1)
    layer.bias.data = w
    torch.jit.script(layer).save("m.jit")
    os.mkdir(f"step{n}"), torch.save(w, f"step{n}/m.pt")
    os.symlink(f"step{n}/m.pt", "link"), os.replace("link", "latest")
    shutil.rmtree(f"step{n - 1}", ignore_errors=True)

n = int(sys.argv[1])
if n > 1:
    print(set(load()))
save(n)
print(set(load()))
data = torch.utils.data.DataLoader(range(8), num_workers=2)
assert sum(data) == 28
"""


@pytest.mark.slow
def test_each_library_reads_the_real_file_and_then_its_own(protected):
    pytest.importorskip("safetensors")
    subprocess.run([sys.executable, "-c", SAVES, "1"], cwd=protected.home, check=True)
    before = snapshot(protected.home)

    assert protected.run(sys.executable, "-c", SAVES, "2").split() == ["{1}", "{2}"]

    kept = protected.end()
    assert snapshot(protected.home) == before
    assert {path.name for path in kept.iterdir()} == {*before} - {
        name for name in before if "/" in name or name == "step1"
    } | {"step2"}
    assert (kept / "latest").readlink() == Path("step2/m.pt")
    assert protected.overlay.deletions.read_text().split() == [
        f"{protected.home}/step1",
        f"{protected.home}/step1/m.pt",
    ]


def test_a_shell_script_sees_its_own_changes(protected):
    (protected.home / "out/deep/a/b/c/d/e").mkdir(parents=True)
    (protected.home / "out/deep/a/b/c/d/e/f").write_text("deep")
    (protected.home / "out/log").write_text("old\n")
    before = snapshot(protected.home)
    script = """
        echo new | tee -a out/log >/dev/null; cp -a out copy; mv out moved; rm -r moved/deep
        sed -i s/old/older/ moved/log; touch -d 2001-01-01 copy/log; chmod 600 copy/log
        tar cf t.tar copy; rm -r copy; mkdir -p x/y; cd x/y; tar xf ../../t.tar; pwd -P
        printf '#!/bin/sh\\necho ran\\n' >tool; chmod +x tool; ./tool; env -i PATH=. tool
        echo 'int main() { return 7; }' >p.c; printf 'all: $(wildcard *.c)\\n\\t@cc $^\\n' >Makefile
        make --no-print-directory; ./a.out || echo $?
        cd ../..; cat moved/log; echo *; find x -name f; stat -c %a.%y x/y/copy/log | cut -c-8
    """
    assert protected.run("bash", "-ec", script).splitlines() == [
        f"{protected.home}/x/y", "ran", "ran", "7", "older", "new", "moved t.tar x",
        "x/y/copy/deep/a/b/c/d/e/f", "600.2001",
    ]  # fmt: skip
    assert snapshot(protected.home) == before


def test_a_library_that_the_run_compiled_is_loaded(protected):
    (protected.home / "f.c").write_text("int f(void) { return 5; }")
    code = (
        "import ctypes, os; os.system('cc -shared f.c -o f.so'); print(ctypes.CDLL('./f.so').f())"
    )
    assert protected.run(sys.executable, "-c", code) == "5\n"


def test_an_environment_that_the_run_made_can_be_used(protected):
    """Many job scripts make or unpack one on the node's own disk."""
    script = """
        "$0" -m venv --without-pip env; cd env/lib
        echo 'int f(void) { return 5; }' | cc -shared -xc - -o libf.so.1.2 -Wl,-soname,libf.so.1
        ln -s libf.so.1.2 libf.so.1
        echo 'int f(void); int g(void) { return f(); }' >g.c
        cc -shared g.c libf.so.1 -o g.so '-Wl,-rpath,$ORIGIN'; cd ../..
        echo "#! $PWD/env/bin/python -O " >env/bin/tool; chmod +x env/bin/tool
        echo 'import ctypes, sys; print(ctypes.CDLL(sys.prefix + "/lib/g.so").g())' >>env/bin/tool
        echo 'print(__debug__, *sys.argv)' >>env/bin/tool
        env/bin/tool word
    """
    said = protected.run("sh", "-ec", script, sys.executable)
    assert said.split() == ["5", "False", "env/bin/tool", "word"]


def test_files_keep_the_group_of_the_campaigns_folder(protect, tmp_path):
    """The quota of a project's file system often takes no other."""
    tmp_path.chmod(0o2700)
    protected = protect()
    protected.home.chmod(0o700)
    protected.run("touch", "last.pt")
    assert protected.end().stat().st_mode & stat.S_ISGID


def test_of_ranks_that_rename_one_real_file_one_succeeds(protected):
    names = [f"last{index}" for index in range(300)]
    for name in names:
        (protected.home / name).touch()
    code = """if True:
        import concurrent.futures, os, sys
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            calls = [pool.submit(os.rename, n, f"old-{n}") for n in sys.argv[1:] for _ in range(4)]
        print(sum(not call.exception() for call in calls), *os.listdir())
    """
    succeeded, *left = protected.run(sys.executable, "-c", code, *names).split()
    assert (int(succeeded), {*left}) == (300, {f"old-{name}" for name in names})


def test_a_lock_file_can_be_opened_while_another_rank_deletes_it(protected):
    (protected.home / "lock").touch()
    code = """if True:
        import concurrent.futures, os, pathlib
        def take(_):
            os.close(os.open("lock", os.O_RDWR | os.O_CREAT))
            pathlib.Path("lock").unlink(missing_ok=True)
        list(concurrent.futures.ThreadPoolExecutor(4).map(take, range(2000)))
    """
    protected.run(sys.executable, "-c", code)


def test_the_service_of_wandb_gets_real_folders(protected):
    """Like the real one, this stand-in reads its port from a file that is written past libc."""
    (protected.home / "wandb.py").write_text(f"""if True:
        import ctypes, tempfile
        def init(dir="."):
            with tempfile.TemporaryDirectory() as folder:
                for path in (f"{{folder}}/port", f"{{dir}}/run"):
                    assert ctypes.CDLL("{LIBC}").mkdir(path.encode(), 0o700) == 0
        setup = login = None
    """)
    protected.run(sys.executable, "-c", "import wandb; wandb.init(dir='.')")
    assert (protected.overlay.attempt / "run").exists()


def test_a_child_without_our_variables_is_protected_all_the_same(protect):
    protected = protect(fenced=False)
    (protected.home / "best.pt").write_text("trained")
    code = """if True:
        import os, subprocess
        subprocess.run(["/bin/rm", "best.pt"], env={}, check=True)
        writes = [(os.POSIX_SPAWN_OPEN, 1, "best.pt", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)]
        os.waitpid(os.posix_spawn("/bin/echo", ["echo", "new"], {}, file_actions=writes), 0)
        os.mkdir("sub")
        subprocess.run("echo sub >best.pt", shell=True, cwd="sub")
        print(open("best.pt").read(), open("sub/best.pt").read())
    """
    assert protected.run(sys.executable, "-c", code).split() == ["new", "sub"]
    assert snapshot(protected.home).keys() == {"best.pt"}
    assert (protected.home / "best.pt").read_text() == "trained"


def test_ranks_that_append_at_once_share_one_copy(protected):
    names = [f"{kind}{index}" for kind in ("old", "deleted", "new") for index in range(10)]
    for name in names[:20]:
        (protected.home / name).write_text("x" * 100_000)
    protected.run("rm", *names[10:20])
    code = "import sys\nprint(flush=True); input()\nfor n in sys.argv[1:]: open(n, 'a').write('+')"
    ranks = [
        protected.start(sys.executable, "-c", code, *names, stdin=subprocess.PIPE) for _ in range(6)
    ]
    for rank in ranks:
        rank.stdout.readline()
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    assert [rank.communicate()[1] for rank in ranks] == [""] * 6
    kept = protected.end()
    assert [(kept / name).read_text().count("+") for name in names] == [6] * 30


def test_a_reader_sees_what_another_process_changes_in_a_folder_it_has_read(protected):
    for name in ("a", "b"):
        (protected.home / name).mkdir()
        (protected.home / name / "f").write_text(name)
    (protected.home / "latest").symlink_to("a")
    code = "while True: print(open(input()).read().strip(), flush=True)"
    with protected.start(sys.executable, "-c", code, stdin=subprocess.PIPE) as reader:

        def read(name):
            print(name, file=reader.stdin, flush=True)
            return reader.stdout.readline().strip()

        assert (read("latest/f"), read("b/f")) == ("a", "b")
        protected.run("ln", "-sfn", "b", "latest")
        assert read("latest/f") == "b"
        protected.run("sh", "-c", "echo new >b/f")
        assert (read("latest/f"), read("b/f")) == ("new", "new")
        reader.kill()


def test_renaming_a_real_checkpoint_copies_nothing(protected):
    (protected.home / "last.pt").write_bytes(os.urandom(1 << 20))
    protected.run("mv", "last.pt", "previous.pt")
    assert (protected.end() / "previous.pt").readlink() == protected.home / "last.pt"


def test_a_sparse_file_stays_sparse(protected):
    with (protected.home / "data.mdb").open("wb") as file:
        file.seek(1 << 36)
        file.write(b"end")
    code = "f = open('data.mdb', 'r+b'); f.write(b'x'); f.seek(1 << 36); print(f.read().decode())"
    assert protected.run(sys.executable, "-c", code) == "end\n"
    assert (protected.end() / "data.mdb").stat().st_blocks < 1000


def test_local_storage_is_written_in_place_and_left_as_it_was(protected):
    name = Path("/dev/shm", f"rankscope-test-{os.getpid()}")
    name.write_text("staged")
    try:
        before = {*name.parent.glob(f"{name.name}*")}
        script = 'echo changed >"$0"; echo new >"$0.new"; cat "$0"; stat -c %d "$0.new"'
        said = protected.run("sh", "-c", script, name).split()
        protected.end()
        assert said == ["changed", str(name.stat().st_dev)]
        assert (name.read_text(), {*name.parent.glob(f"{name.name}*")}) == ("staged", before)
        assert (protected.overlay.kept / name.relative_to("/")).read_text() == "changed\n"
        assert not any(map(os.path.exists, protected.overlay.settings("own")))
    finally:
        name.unlink()


@pytest.mark.parametrize("completed", [True, False])
def test_caches_gain_the_new_entries_of_a_completed_run_and_nothing_else(protected, completed):
    home = protected.home
    (home / "hf/hub").mkdir(parents=True)
    (home / "hf/hub/ref").write_text("old")
    script = """
        mkdir -p hf/hub/m/blobs hf/runs scratch .triton/cache/k; echo new >hf/hub/ref
        touch hf/hub/m/blobs/1 hf/hub/m/2.incomplete hf/hub/m/1.lock .triton/cache/k/cubin
        ln -s blobs/1 hf/hub/m/weights; touch hf/runs/last.pt scratch/last.pt
        HF_HOME=hf HF_DATASETS_CACHE=scratch HOME=$PWD "$0" -c pass
    """
    protected.run("sh", "-ec", script, sys.executable)
    protected.end(completed)
    files = {name for name in snapshot(home) if not (home / name).is_dir()}
    new = {"hf/hub/m/blobs/1", "hf/hub/m/weights", ".triton/cache/k/cubin"}
    assert files == {"hf/hub/ref"} | (new if completed else set())
    assert (home / "hf/hub/ref").read_text() == "old"


def test_checkpoints_in_the_folder_of_a_cache_are_not_kept_with_it(protected):
    cached = {"[hf]/models--gpt2/blobs/1", "[hf]/csv/default/0.0.0/a1/train.arrow"}
    script = """
        for name; do mkdir -p "${name%/*}"; touch "$name"; done
        HF_HUB_CACHE='[hf]' HF_DATASETS_CACHE='[hf]' "$0" -c pass
    """
    protected.run("sh", "-ec", script, sys.executable, *cached, "[hf]/run/checkpoint-40/model")
    protected.end()
    assert {
        name for name in snapshot(protected.home) if (protected.home / name).is_file()
    } == cached


def compiled(folder, source, *options):
    command = ["cc", *options, "-x", "c", "-", "-o", folder / "tool"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / "tool"


WRITES = """#include <stdio.h>
int main(int n, char **names) { fputs("lost", fopen(names[1], "w")); puts("wrote"); return 3; }"""


def refusal(protected, *words):
    with protected.start(*words, start_new_session=True) as process:
        try:
            return until(protected.overlay.refusal, 60)
        finally:
            os.killpg(process.pid, 9)


@pytest.mark.parametrize("name", ["best.pt", "link", "new.pt"])
def test_a_static_program_is_held_before_its_write(protect, tmp_path, name):
    protected, tool = protect(fenced=False), compiled(tmp_path, WRITES, "-static")
    (protected.home / "best.pt").write_text("trained")
    (protected.home / "link").symlink_to("best.pt")
    before = snapshot(protected.home)
    said = refusal(protected, "sh", "-c", '"$0" "$1"; true', tool, name)
    assert said.startswith(f"{(protected.home / name).resolve()} was about to be changed by {tool}")
    assert snapshot(protected.home) == before


def test_py_spy_is_held_in_any_command_that_writes(protect, tmp_path):
    protected = protect(fenced=False)
    tool = compiled(tmp_path, WRITES, "-static").rename(tmp_path / "py-spy")
    said = refusal(protected, "sh", "-c", '"$0" record; true', tool)
    assert f"was about to be changed by {tool}" in said


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has these old calls")
@pytest.mark.parametrize("call", ["SYS_utime", "SYS_utimes", "SYS_lchown"])
def test_a_static_program_is_held_before_it_changes_a_date_or_owner(protect, tmp_path, call):
    source = f"""#include <sys/syscall.h>
        #include <unistd.h>
        int main(int n, char **names) {{ return syscall({call}, names[1], 0, 0); }}"""
    protected, tool = protect(fenced=False), compiled(tmp_path, source, "-static")
    (protected.home / "best.pt").write_text("trained")
    assert "best.pt was about to be changed" in refusal(protected, "sh", "-c", f"{tool} best.pt; :")


def test_a_program_in_go_is_held_before_its_write(protect, tmp_path):
    note = r"""
        __attribute__((section(".note.a"), aligned(4), used))
        static const struct { int sizes[3]; char owner[4]; } note = {{4, 0, 4}, "Go"};
        #include <dlfcn.h>
        int main(void) { return ((int (*)())dlsym(dlopen(LIBC, RTLD_NOW), "unlink"))("best.pt"); }
    """
    protected, tool = protect(fenced=False), compiled(tmp_path, note, f'-DLIBC="{LIBC}"')
    (protected.home / "best.pt").write_text("trained")
    assert "best.pt was about to be changed" in refusal(protected, "sh", "-c", '"$0"; true', tool)
    assert (protected.home / "best.pt").exists()


def test_a_static_program_may_write_where_writes_are_real(protect, tmp_path):
    (tmp_path / "output").mkdir()
    protected, tool = protect([tmp_path / "output"]), compiled(tmp_path, WRITES, "-static")
    said = protected.run("sh", "-c", '"$0" ../output/f; echo $?', tool)
    assert (said.split(), (tmp_path / "output/f").read_text()) == (["wrote", "3"], "lost")


RENAMES_RAW = """#include <dlfcn.h>
#include <stdio.h>
int main(void) {
    int (*past_the_hooks)(char *, char *) = dlsym(dlopen(LIBC, RTLD_NOW), "rename");
    char text[9];
    FILE *draft = fopen("draft", "w");
    fputs("new", draft), fclose(draft);
    return past_the_hooks("draft", "uv.lock") || puts(fgets(text, 9, fopen("uv.lock", "r"))) < 0;
}"""
LIBC = next(word for word in Path("/proc/self/maps").read_text().split() if "/libc.so" in word)


def test_the_renames_that_uv_makes_past_libc_are_diverted_too(protected, tmp_path):
    tool = compiled(tmp_path, RENAMES_RAW, f'-DLIBC="{LIBC}"').rename(tmp_path / "uv")
    (protected.home / "uv.lock").write_text("old")
    assert protected.run("sh", "-c", '"$0"', tool) == "new\n"
    assert (protected.home / "uv.lock").read_text() == "old"


def test_the_kernel_refuses_a_write_that_goes_past_the_hooks(protected):
    (protected.home / "best.pt").write_text("trained")
    code = f"import ctypes; print(ctypes.CDLL('{LIBC}').unlink(b'best.pt'))"
    assert protected.run(sys.executable, "-c", code) == "-1\n"
    assert (protected.home / "best.pt").read_text() == "trained"


def test_a_file_too_large_to_copy_ends_the_run(protected):
    data = protected.home / "tokens.bin"
    try:
        subprocess.run(["fallocate", "--length", "4100M", data], check=True)
        said = refusal(protected, sys.executable, "-c", "open('tokens.bin', 'r+')")
    finally:
        data.unlink()
    assert said.startswith(f"{data} was opened to be changed in place, and is too large")


@pytest.mark.parametrize(("name", "hint"), [("sbatch", "rankscope record"), ("ssh", "--writable")])
def test_a_program_that_would_leave_the_run_is_not_started(protected, tmp_path, name, hint):
    (tmp_path / name).write_text(f"#!/bin/sh\nunset LD_PRELOAD; >{tmp_path}/attempt/started\n")
    (tmp_path / name).chmod(0o755)
    said = refusal(protected, sys.executable, "-c", f"import os; os.system('{tmp_path / name}')")
    assert said.startswith(str(tmp_path / name))
    assert hint in said
    assert not (tmp_path / "attempt/started").exists()
