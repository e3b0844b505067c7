"""Start-up time, memory, and how costs grow. Linux only, as it reads /proc."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import tracemalloc
import zipfile
from collections import deque

import numpy as np

import grxdata as gx
from bench import fashion_mnist
from bench.harness import print_table, seconds
from grxdata.__main__ import main as command

LAZY_EPOCH = """
import re, sys, time, grxdata
def private():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e3
start = time.perf_counter()
dataset = grxdata.VisionDataset.lazy(sys.argv[1])
print(time.perf_counter() - start)
loader = grxdata.DataLoader(dataset, 128, transform=grxdata.Normalize(0.5, 0.2))
print(max(private() for _ in loader))
"""


def peak_megabytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def fresh(*arguments):
    # With bytecode caches, as an installed package has.
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.check_output(
        [sys.executable, *arguments], env=variables, stderr=subprocess.DEVNULL
    )


def write_large_archive(path, compression):
    count, rows = 163_000, np.zeros((1000, 64, 64, 3), np.uint8)  # 2 GB
    header = {"descr": "|u1", "fortran_order": False, "shape": (count, *rows.shape[1:])}
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        with archive.open("train_images.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for _ in range(count // len(rows)):
                member.write(rows)
        with archive.open("train_labels.npy", "w") as member:
            np.save(member, np.zeros((count, 1), np.uint8))


def measurements():
    def first_batch():
        next(iter(gx.DataLoader(range(10**10))))

    found = f"{seconds(first_batch)[0] * 1e3:.1f} ms, {peak_megabytes(first_batch):.1f} MB"
    yield "first shuffled batch of 10^10 samples", found

    for name, compression in ("stored", zipfile.ZIP_STORED), ("compressed", zipfile.ZIP_DEFLATED):
        with tempfile.TemporaryDirectory() as folder:
            write_large_archive(f"{folder}/a.npz", compression)
            code = f"import os; os.environ['GRXDATA_CACHE'] = {folder!r}{LAZY_EPOCH}"
            first, private = map(float, fresh("-c", code, f"{folder}/a.npz").split())
            again, _ = map(float, fresh("-c", code, f"{folder}/a.npz").split())
        yield f"opening a 2 GB {name} archive lazily", f"{first:.1f} s, then {again * 1e3:.0f} ms"
        yield f"lazy epoch over a 2 GB {name} archive, whole process", f"{private:.0f} MB private"

    ours, numpy = seconds(
        *(lambda m=m: fresh("-c", f"import {m}") for m in ("grxdata", "numpy")), rounds=21
    )
    yield "`import grxdata` over `import numpy`", f"{ours / numpy:.2f}x"

    def shard(ranks):
        rows = np.broadcast_to(np.ones(8, np.float32), (200_000 * ranks, 8))
        return lambda: deque(gx.DataLoader(rows, seed=0, shard=(1, ranks)), maxlen=0)

    few, many = seconds(shard(2), shard(1024))
    yield "one rank's epoch of 200,000 samples: 1,024 ranks over 2", f"{many / few:.2f}x"

    def epoch(dataset):
        return lambda: deque(gx.DataLoader(dataset, transform=gx.Normalize(0.5, 0.2)), maxlen=0)

    sizes = [gx.VisionDataset(np.ones((n, 28, 28), "u1"), range(n)) for n in (60_000, 600_000)]
    fits = [lambda dataset=dataset: gx.Normalize.fit(dataset) for dataset in sizes]
    for name, (small, large) in ("an epoch", map(epoch, sizes)), ("`Normalize.fit`", fits):
        times = seconds(small, large)
        memory = peak_megabytes(large) / peak_megabytes(small)
        found = f"{times[1] / times[0]:.1f}x the time, {memory:.1f}x the memory"
        yield f"{name}: 600,000 images over 60,000", found

    archive = fashion_mnist.archive()
    train = gx.VisionDataset.from_npz(archive)
    ours, numpy = seconds(
        lambda: gx.Normalize.fit(train), lambda: (train.images.mean(), train.images.std())
    )
    yield (
        "`Normalize.fit` on Fashion-MNIST",
        f"{ours:.2f} s, {numpy / ours:.1f}x NumPy's mean and std",
    )

    def load():
        with np.load(archive) as arrays:
            return arrays["train_images"]

    ours, numpy = seconds(lambda: gx.VisionDataset.from_npz(archive), load)
    yield "`from_npz` on Fashion-MNIST", f"{ours:.2f} s, {numpy / ours:.1f}x `np.load`"
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        [taken] = seconds(lambda: command([str(archive)]))
    yield "the `grxdata` command on Fashion-MNIST, after import", f"{taken:.2f} s"


def main():
    print_table(["measure", "result"], list(measurements()))
