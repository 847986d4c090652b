"""A solver without torch that has saves in flight, files open and locks held at the stop."""

import atexit
import bz2
import concurrent.futures
import csv
import ctypes
import gzip
import io
import logging
import lzma
import multiprocessing
import os
import pickle
import queue
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import zipfile
from contextlib import ExitStack
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import filelock
import h5py


class Slow:
    def __reduce__(self):
        time.sleep(1)
        return int, ()


def pickled(name):
    with Path(name).open("wb") as file:
        pickle.dump([Slow(), name], file)


def by_hand(name):
    with Path(name).open("wb") as file:
        for byte in pickle.dumps([0, name]):
            file.write(bytes([byte]))
            time.sleep(0.04)


def renamed(name):
    Path(f"{name}.part").write_bytes(pickle.dumps([0, name]))
    time.sleep(1)
    Path(f"{name}.part").rename(name)


def serve(jobs):
    while True:
        pickled(jobs.get())


def keep_rows(rows):
    with h5py.File("child.h5", "w") as file:
        while True:
            file[str(rows.get())] = 0


def monitor():
    try:
        with Path("monitor.bin").open("wb") as file:
            while True:
                file.write(b".")
                time.sleep(0.01)
    finally:
        Path("published").touch()


def spin():
    while True:
        pass


def start_saves(spawn):
    for kind, name in ((pickled, "thread"), (by_hand, "by_hand"), (renamed, "renamed")):
        threading.Thread(target=kind, args=(f"{name}.pkl",), daemon=True).start()
    fork.Process(target=pickled, args=("fork.pkl",)).start()
    spawn.Process(target=by_hand, args=("spawn.pkl",)).start()
    for number in range(2):
        jobs.put(f"queued{number}.pkl")
        pool.submit(pickled, f"pool{number}.pkl")
    subprocess.Popen(["sh", "-c", "sleep 3; ls -A ranks >listing; cp thread.pkl copied"])


def release():
    lock.unlink()
    Path("published").touch()


if __name__ == "__main__":
    fork, jobs = multiprocessing.get_context("fork"), queue.Queue()
    pool, rows = concurrent.futures.ProcessPoolExecutor(1, fork), fork.Queue()
    fork.Process(target=keep_rows, args=(rows,)).start()
    threading.Thread(target=serve, args=(jobs,)).start()
    threading.Thread(target=monitor).start()
    print("endless", subprocess.Popen(["sleep", "1000"]).pid)
    zipper = subprocess.Popen("gzip >piped.gz", shell=True, stdin=subprocess.PIPE, text=True)

    lock = Path("handler.lock")
    for name in ("LOCK", lock, "finally.pid", "foreign.lock", "model.bin"):
        Path(name).touch()
    os.utime("foreign.lock", (0, 0))
    atexit.register(os.remove, "LOCK")
    atexit.register(os.remove, "model.bin")
    atexit.register(release)
    memory, scratch = SharedMemory(create=True, size=8), tempfile.TemporaryDirectory(dir=".")
    print("memory", memory.name)
    logging.basicConfig(filename="rows.log", format="%(message)s", level=logging.INFO)
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    stdio = ctypes.c_void_p(libc.fopen(b"rows.c", b"w"))

    with ExitStack() as stack, filelock.SoftFileLock("soft.lock"):
        texts = [
            stack.enter_context(kind.open(f"rows.{kind.__name__}", "wt"))
            for kind in (gzip, bz2, lzma)
        ]
        archive = stack.enter_context(zipfile.ZipFile("rows.zip", "w"))
        texts += [io.TextIOWrapper(archive.open("rows", "w")), zipper.stdin]
        table = csv.writer(stack.enter_context(Path("rows.csv").open("w")))
        packed = stack.enter_context(gzip.open("rows.tgz", "wb"))
        tar = stack.enter_context(tarfile.open(fileobj=packed, mode="w|"))
        group = h5py.File("rows.h5", "w").create_group("rows")
        try:
            for step in range(1000):
                for text in texts:
                    print(step, file=text)
                table.writerow([step])
                tar.addfile(tarfile.TarInfo(str(step)))
                group[str(step)] = step
                rows.put(step)
                logging.info(step)
                if step == 4:
                    start_saves(multiprocessing.get_context("spawn"))
                    threading.Thread(target=spin).start()
                    libc.fputs(b"written", stdio)
                sys.rankscope_step()
        finally:
            Path("finally.pid").unlink()
            Path("published").touch()
