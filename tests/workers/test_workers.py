import contextlib
import gc
import multiprocessing
import os
import random
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import pytest

import grxdata as gx
from grxdata import DataLoader
from grxdata.workers.channel import Channel
from tests.reference import (
    CAN_FORK,
    Samples,
    assert_same,
    environment,
    joined,
    needs_fork,
    needs_frameworks,
    needs_rlimit,
    open_files,
    python,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it asks Linux for help")


def resources():
    gc.collect()
    return threading.active_count(), len(psutil.Process().children(True)), open_files()


@pytest.fixture
def no_leaks():
    """Name it after the fixture that sets the start method."""
    list(DataLoader([1], num_workers=1))  # starts multiprocessing's own helpers, which stay
    before = resources()
    yield
    assert resources() == before


def start_slowly(pool):
    return "num_workers" in pool and multiprocessing.get_start_method() != "fork"


def fail_at_3(index):
    return 1 // (index - 3)


def draws(_):
    return gx.rng().random(), random.random(), np.random.random()


def slowest_first(index):
    time.sleep(0.02 * (index % 4 == 0))
    return index


def pid(_):
    return os.getpid()


def die_at_3(index):
    if index == 3:
        psutil.Process().kill()
    return index


def stuck_after_0(index):
    time.sleep(600 * index)
    return index


def test_draws_depend_on_sample_and_epoch_and_never_repeat(start_method):
    def two_epochs(**pool):
        loader = DataLoader(Samples(8, draws), 2, seed=0, **pool)
        return np.concatenate([np.stack(batch, axis=1) for _ in range(2) for batch in loader])

    alone, one, four = two_epochs(), two_epochs(num_workers=1), two_epochs(num_workers=4)
    assert np.array_equal(one, four) and len(np.unique(four)) == 48
    assert np.array_equal(alone[:, 0], four[:, 0])
    assert np.array_equal(alone[:, 0], two_epochs(num_threads=4)[:, 0])


@needs_frameworks
def test_torch_s_generator_is_seeded_too(fork):
    import torch

    loader = DataLoader(Samples(8, lambda _: torch.rand(())), 1, num_workers=4)
    assert len(set(joined(loader) + joined(loader))) == 16


def test_order_is_kept(pool):
    assert joined(DataLoader(Samples(20, slowest_first), 1, False, **pool)) == list(range(20))


def test_prefetch_is_bounded():
    read = []
    batches = iter(DataLoader(Samples(1000, lambda i: read.append(i) or i), 1, num_threads=2))
    assert not read
    next(batches)
    time.sleep(0.2)
    assert 2 <= len(read) <= 5


def thread_names(block):
    return np.full(len(block), threading.current_thread().name)


def test_threads_do_every_job_however_quick():
    rows = np.broadcast_to(0, (200, 1 << 20))  # a block is one row
    loader = DataLoader(rows, 1, transform=gx.rowwise(thread_names), num_threads=2)
    assert set(joined(loader)) == {"grxdata"}


@needs_frameworks
def test_a_dataset_never_meets_the_caller_s_autocast_in_some_batches():
    import torch

    dataset = Samples(200, lambda _: torch.ones(1, 4) @ torch.ones(4, 4))
    with torch.autocast("cpu"):
        dtypes = {batch.dtype for batch in DataLoader(dataset, 1, num_threads=2, backend="torch")}
    assert dtypes == {torch.float32}


class IntoBuffer:
    def __init__(self):
        self.buffer = np.empty((1, 1 << 21), np.float32)

    def __call__(self, batch):
        self.buffer[:] = np.reshape(batch, (1, 1))
        return self.buffer


@pytest.mark.parametrize("role", ["transform", "collate_fn"])
@pytest.mark.parametrize("pool", [{"num_threads": 1}, {"num_workers": 1}], ids=str)
def test_a_function_may_fill_one_buffer_again_while_its_batch_waits(role, pool, quick_start):
    for number, batch in enumerate(DataLoader(range(8), 1, False, **{role: IntoBuffer()}, **pool)):
        time.sleep(0.01)
        assert (batch == number).all()


def die_slowly_at_3(index):
    time.sleep(0.1 * (index == 3))
    return die_at_3(index)


def test_a_worker_s_death_costs_no_batch_that_it_had_sent(quick_start):
    batches = iter(DataLoader(Samples(9, die_slowly_at_3), 1, False, num_workers=1))
    first = next(batches), next(batches)
    time.sleep(0.5)
    assert joined([*first, next(batches)]) == [0, 1, 2]
    with pytest.raises(RuntimeError, match="died"):
        next(batches)
    assert joined(batches) == [4, 5, 6, 7, 8]


def test_workers_see_changes_and_slow_starters_are_kept(start_method):
    dataset = Samples(8, pid)
    loader = DataLoader(dataset, 1, False, num_workers=1)
    first, second = set(joined(loader.steps(8))), set(joined(loader))
    assert (first == second) == (start_method != "fork") and os.getpid() not in first
    dataset.read = str
    assert next(iter(loader)) == ["0"]


def test_lazy_archives_and_transforms_reach_workers(start_method, archive):
    def epoch(**pool):
        steps = [gx.RandomCrop(6, 1), gx.Normalize(0.5, 0.2)]
        return list(DataLoader(gx.VisionDataset.lazy(archive), 3, seed=0, transform=steps, **pool))

    assert_same(epoch(num_workers=2), epoch())


def test_an_unpicklable_dataset_needs_fork_or_says_so(start_method, no_leaks):
    loader = DataLoader(Samples(2, lambda i: i), shuffle=False, num_workers=1)
    if start_method == "fork":
        assert joined(loader) == [0, 1]
    else:
        with pytest.raises(TypeError, match="top of a module"):
            list(loader)


@pytest.mark.slow
def test_breaks_leave_nothing(pool, no_leaks):
    loader, before = DataLoader(Samples(100, int), 2, **pool), resources()
    for _ in range(2 if start_slowly(pool) else 100):
        for _ in loader:
            break
    assert resources() == before


def test_errors_and_finished_passes_leave_nothing(pool, no_leaks):
    before = resources()
    with pytest.raises(gx.SampleError) as kept:
        list(DataLoader(Samples(9, fail_at_3), 1, **pool))
    with pytest.raises(ZeroDivisionError) as also_kept:
        DataLoader(range(50), 1, **pool).each(lambda batch: 1 / 0)
    assert resources()[:2] == before[:2] and kept.value and also_kept.value
    unfinished = iter(DataLoader(range(2), 1, **pool))
    next(unfinished), next(unfinished)
    for_the_next_pass = 2 * start_slowly(pool)
    assert resources()[:2] == (before[0], before[1] + for_the_next_pass)


def test_a_killed_worker_is_an_error(start_method, no_leaks):
    with pytest.raises(RuntimeError, match="worker process died"):
        list(DataLoader(Samples(50, die_at_3), 1, False, num_workers=2))


def test_break_is_prompt_with_large_jobs_and_a_second_pool(quick_start):
    code = f"""
import multiprocessing, numpy, grxdata
multiprocessing.set_start_method({quick_start!r})
for _ in range({10 if CAN_FORK else 2}):
    loaders = [grxdata.DataLoader(numpy.zeros(2_000_000), num_workers=2) for _ in range(2)]
    first, second = map(iter, loaders)
    next(first), next(second), first.close(), second.close()
print("done")
"""
    assert python("-c", code, timeout=60).stdout == "done\n"


class Fussy(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


def raise_fussy(batch):
    raise Fussy(1, 2)


def test_an_error_that_cannot_be_pickled_keeps_its_message(start_method):
    with pytest.raises(RuntimeError, match="Fussy: 1 and 2"):
        list(DataLoader(range(4), transform=raise_fussy, num_workers=1))


def test_a_stuck_worker_does_not_hold_up_break(start_method, no_leaks):
    assert next(iter(DataLoader(Samples(9, stuck_after_0), 1, False, num_workers=2))) == 0


@pytest.mark.slow
def test_memory_stays_flat_over_200_epochs(pool):
    code = f"""
import multiprocessing, numpy, psutil, grxdata
from grxdata.workers.channel import Channel
from tests.reference import open_files
multiprocessing.set_start_method({multiprocessing.get_start_method()!r})
loader = grxdata.DataLoader(list(numpy.ones((8, 10_000))), 2, **{pool})
for epochs in 20, 200:
    assert sum(1 for _ in loader.steps(4 * epochs)) == 4 * epochs
    print(psutil.Process().memory_info().rss, open_files())
"""
    before, files_before, after, files_after = map(int, python("-c", code).stdout.split())
    assert after - before < 5e6 and files_after == files_before  # the epochs move 128 MB


@pytest.mark.parametrize("rows", [1, 10_000_000], ids=["small", "more than a socket holds"])
def test_a_missing_main_guard_is_named(rows, tmp_path):
    (tmp_path / "train.py").write_text(
        "import multiprocessing as m, numpy, grxdata\nm.set_start_method('spawn', force=True)\n"
        f"list(grxdata.DataLoader(numpy.ones({rows}), num_workers=1))"
    )
    result = python(tmp_path / "train.py", check=False, timeout=60)
    assert "needs an `if __name__" in result.stderr


RESEEDING = """
import multiprocessing, sys, numpy, torch, grxdata

class Noise:
    seed, generator = None, numpy.random.default_rng(0)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        info = torch.utils.data.get_worker_info()
        if info is None:
            return self.generator.random(), 0, 0
        assert info.dataset is self and info.seed == torch.initial_seed()
        if self.seed != info.seed:
            self.seed, self.generator = info.seed, numpy.random.default_rng(info.seed)
        return self.generator.random(), info.id, info.num_workers

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    loader = grxdata.DataLoader(Noise(), 1, num_workers=2)
    draws, ids, counts = (set(numpy.concatenate(x).tolist()) for x in zip(*loader.steps(12)))
    print(len(draws), ids, counts, torch.utils.data.get_worker_info())
"""


@needs_frameworks
@pytest.mark.slow
def test_a_dataset_can_reseed_itself_from_torch_s_worker_info(start_method, tmp_path):
    (tmp_path / "train.py").write_text(RESEEDING)
    assert python(tmp_path / "train.py", start_method).stdout == "12 {0, 1} {2} None\n"


def test_a_class_from_a_notebook_needs_fork_or_says_so(start_method):
    code = f"""
import multiprocessing, grxdata
multiprocessing.set_start_method({start_method!r})
class InACell(list):
    pass
print(*grxdata.DataLoader(InACell([7]), num_workers=1))
"""
    result = python("-c", code, check=False)
    if start_method == "fork":
        assert result.stdout == "[7]\n"
    else:
        assert re.match("TypeError: .*not in a notebook", result.stderr.splitlines()[-1])


@pytest.mark.parametrize("shared", ["Value", "Lock", "Queue"])
def test_a_dataset_with_shared_state_needs_fork_or_says_so(shared, start_method):
    dataset = Samples(2, int)
    dataset.shared = getattr(multiprocessing, shared)(*["i"] * (shared == "Value"))
    loader = DataLoader(dataset, shuffle=False, num_workers=1)
    if start_method == "fork":
        assert joined(loader) == [0, 1]
    else:
        to_fork = r'.*set_start_method\("fork", force=True\)' if CAN_FORK else "$"
        with pytest.raises(TypeError, match="num_threads" + to_fork):
            list(loader)


@needs_rlimit
def test_workers_need_no_room_on_any_disk(start_method):
    code = f"""
import multiprocessing, resource, numpy, grxdata
multiprocessing.set_start_method({start_method!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
print(sum(x.sum() for x in grxdata.DataLoader(numpy.ones((64, 100_000)), num_workers=1)))
"""
    assert python("-c", code, PYTHONDONTWRITEBYTECODE="1").stdout == "6400000.0\n"


@needs_fork
def test_a_forked_worker_may_run_a_loader_of_its_own():
    code = """
import multiprocessing, signal, grxdata
multiprocessing.set_start_method("fork")
def total(n):
    signal.alarm(60)  # ends a worker that is deadlocked
    return sum(next(iter(grxdata.DataLoader(range(n), num_workers=1))))
print(*grxdata.DataLoader(grxdata.MapDataset([4], total), num_workers=1))
"""
    assert python("-c", code).stdout == "[6]\n"


@needs_fork
def test_a_signal_at_the_moment_of_a_fork_runs_no_handler_in_the_worker():
    code = """
import multiprocessing, os, signal, grxdata
multiprocessing.set_start_method("fork")
signal.signal(signal.SIGTERM, lambda *_: print("saved", flush=True))
os.register_at_fork(after_in_child=lambda: os.kill(os.getpid(), signal.SIGTERM))
print(*grxdata.DataLoader([7], num_workers=1))
"""
    assert python("-c", code).stdout == "[7]\n"


class OpensOnFirstUse(Samples):
    file = None

    @gx.rowwise
    def get_batch(self, indices):
        self.file = self.file or open(self.read, "rb", buffering=0)  # noqa: SIM115
        rows = []
        for index in indices.tolist():
            self.file.seek(8 * index)
            time.sleep(0.0005)  # long enough for another worker to move a shared offset
            rows.append(int.from_bytes(self.file.read(8), "little"))
        return np.array(rows)


def test_a_file_that_is_opened_on_first_use_is_never_shared_by_workers(tmp_path, quick_start):
    np.arange(200, dtype="<i8").tofile(tmp_path / "rows")
    loader = DataLoader(OpensOnFirstUse(200, tmp_path / "rows"), 4, False, num_workers=2)
    assert loader.batch(1).tolist() == [4, 5, 6, 7]
    assert joined(loader) == list(range(200))


@needs_fork
def test_the_advice_to_fork_works_after_the_error():
    code = """
import multiprocessing, re, grxdata
multiprocessing.set_start_method("spawn")
loader = grxdata.DataLoader(grxdata.MapDataset([7], lambda x: x), num_workers=1)
try:
    list(loader)
except TypeError as error:
    eval(re.search(r"multiprocessing.set_start_method.*", str(error))[0])
print(*loader)
"""
    assert python("-c", code).stdout == "[7]\n"


def test_what_a_worker_prints_reaches_a_pipe(start_method):
    code = f"""
import multiprocessing, grxdata
multiprocessing.set_start_method({start_method!r})
list(grxdata.DataLoader(grxdata.MapDataset(range(8), print), 1, num_workers=2))
"""
    assert sorted(python("-c", code, PYTHONUNBUFFERED="").stdout.split()) == list("01234567")


def total_with_workers(_):
    return sum(joined(DataLoader(range(4), num_workers=1)))


def test_workers_inside_a_pool_get_a_way_out_that_works(start_method):
    with multiprocessing.Pool(1) as pool, pytest.raises(RuntimeError, match="ProcessPoolExecutor"):
        pool.map(total_with_workers, [0])
    with ProcessPoolExecutor(1) as pool:
        assert list(pool.map(total_with_workers, [0])) == [6]


SPINNING = """
import itertools, multiprocessing, os, sys, grxdata

def spin(index):
    os.write(1, b"running\\n")
    sum(itertools.repeat(0))  # one endless call into C, which never lets go of the GIL

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    list(grxdata.DataLoader(grxdata.MapDataset(range(2), spin), 1, num_workers=2))
"""


@linux_only
def test_a_worker_that_holds_the_gil_ends_with_a_terminated_job(start_method, tmp_path):
    (script := tmp_path / "train.py").write_text(SPINNING)
    options = {"stdout": subprocess.PIPE, "env": environment(), "start_new_session": True}
    with subprocess.Popen([sys.executable, script, start_method], **options) as job:
        job.stdout.readline(), job.stdout.readline()
        family = psutil.Process(job.pid).children(recursive=True)
        time.sleep(0.2)
        os.killpg(job.pid, signal.SIGTERM)
        try:
            job.communicate(timeout=20)  # the pipe closes when the last worker has gone
        finally:
            for process in filter(psutil.Process.is_running, family):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
    assert job.returncode == -signal.SIGTERM


@linux_only
def test_forked_workers_do_not_share_the_offset_of_a_file_that_was_open(tmp_path, fork):
    np.arange(200, dtype="<i8").tofile(tmp_path / "rows")
    dataset = OpensOnFirstUse(200, tmp_path / "rows")
    with open(tmp_path / "rows", "rb", buffering=0) as dataset.file:
        assert joined(DataLoader(dataset, 4, False, num_workers=2)) == list(range(200))


@linux_only
def test_a_zarr_array_in_a_zip_file_gives_forked_workers_the_right_rows(tmp_path, fork):
    import zarr

    rows = np.random.default_rng(0).random((4000, 50))
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        zarr.create_array(store, data=rows, chunks=(10, 50))
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="r") as store:
        loader = DataLoader(
            zarr.open_array(store, mode="r"), 100, False, num_workers=2, transform=abs
        )
        assert_same(np.concatenate(list(loader)), rows)


class NotesItsThread:
    def __init__(self, samples):
        pass

    def __reduce__(self):
        return thread_names, ([0],)


def test_results_are_unpickled_off_the_training_thread(quick_start):
    loader = DataLoader(range(8), 1, collate_fn=NotesItsThread, num_workers=2)
    assert set(joined(loader)) == {"grxdata"}


def large_and_slow_at_first(index):
    time.sleep(0.05 * (index == 0))  # so that the second job overtakes the first
    return np.ones(300_000)


@pytest.mark.parametrize("pool", [{"num_threads": 2}, {"num_workers": 2}], ids=str)
def test_large_batches_are_freed_off_the_training_thread(pool, quick_start):
    freed_by = []
    for batch in DataLoader(Samples(12, large_and_slow_at_first), 1, False, **pool):
        weakref.finalize(batch, lambda: freed_by.append(threading.current_thread().name))
        time.sleep(0.01)
    assert freed_by[:8] == ["grxdata"] * 8


def test_received_memory_is_used_again_only_once_no_view_of_it_is_left(quick_start):
    rows = [np.full(100_000, number) for number in range(40)]
    views, places = {}, set()
    for number, batch in enumerate(DataLoader(rows, 1, False, num_workers=1)):
        places.add(batch.ctypes.data)
        if number % 4 == 0:
            views[number] = batch[0, ::1000].reshape(10, 10)
    assert all((view == number).all() for number, view in views.items())
    assert len(places) < 20


def test_small_messages_are_not_held_back_where_a_socket_pair_is_tcp():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        end = Channel(ours).socket
        is_tcp = end.family in (socket.AF_INET, socket.AF_INET6)
        assert not is_tcp or end.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
