"""The grader of loaders: its gallery, its report, and what it does about a hang."""

import _thread
import inspect
import json
import logging
import multiprocessing
import queue
import random
import re
import signal
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest

import grxdata as gx
from grxdata.testing import check_loader, report_loader
from tests.gallery import blind, sighted
from tests.gallery.sighted import Complete, FloorLength, Student
from tests.reference import FRAMEWORKS, needs_frameworks

if FRAMEWORKS:
    import torch
    from torchdata.stateful_dataloader import StatefulDataLoader


def statuses(report, status):
    return [law for law, verdict in report.items() if verdict.status == status]


def specimens(*names):
    marked = [
        (sighted.ON_TORCH | blind.ON_TORCH, needs_frameworks),
        ({"no_sentinel", "threaded_tensors"}, pytest.mark.slow),
    ]
    return [
        pytest.param(name, marks=[mark for some, mark in marked if name in some]) for name in names
    ]


def assert_explained(report):
    for law in report.broken:
        what, cause = report[law].finding.split("\nUsual cause: ")
        assert re.search(
            "required|epoch|len\\(loader\\)|dataset\\[", what, re.I
        ) and cause.endswith(".")


@pytest.mark.parametrize("name", specimens(*sighted.RIGHT, *blind.RIGHT))
def test_right_loaders_pass(name):
    check_loader({**sighted.RIGHT, **blind.RIGHT}[name])


@pytest.mark.parametrize("name", sighted.WRONG)
def test_wrong_loaders_break_the_law_that_they_were_written_to(name):
    make, law = sighted.WRONG[name]
    report = report_loader(make)
    assert report.broken[0] == law
    assert_explained(report)


@pytest.mark.parametrize("name", specimens(*blind.WRONG))
def test_wrong_loaders_written_blind_are_caught_in_time(name):
    make, fault = blind.WRONG[name]
    start = time.monotonic()
    report = report_loader(make, require="copies" if name == "slice_views" else ())
    assert report.broken and ("no hang" in report.broken) == ("hangs" in fault)
    assert_explained(report)
    assert time.monotonic() - start < 15


def test_half_of_the_gallery_is_blind():
    assert len(blind.WRONG) >= len(sighted.WRONG) >= 15
    assert len(blind.RIGHT) >= len(sighted.RIGHT) >= 8
    assert not blind.RIGHT.keys() & sighted.RIGHT.keys()


def stateful_and_distributed(dataset, batch_size, shuffle, seed=0):
    sampler = torch.utils.data.DistributedSampler(dataset, 1, 0, shuffle, seed)
    return StatefulDataLoader(dataset, batch_size, sampler=sampler)


@pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")  # from inside torchdata
@pytest.mark.parametrize(
    ("make", "lacks"),
    [
        (gx.DataLoader, []),
        (blind.EagerCache, ["stacking", "reads", "drop_last", "seed", "resume"]),
        (lambda data, **options: Complete(data, **options), []),
        (lambda data, **options: Student(data, **options), ["drop_last", "seed", "resume"]),
        (
            lambda data, batch_size, shuffle, **_: Complete(data, batch_size, shuffle),
            ["drop_last", "seed"],
        ),
        (
            lambda data, batch_size: Student(data, batch_size, False),
            ["reshuffling", "fairness", "drop_last", "seed", "resume"],
        ),
        *(
            [
                pytest.param(partial(gx.DataLoader, backend="jax"), [], marks=pytest.mark.slow),
                (torch.utils.data.DataLoader, ["seed", "resume"]),
                (StatefulDataLoader, ["seed"]),
                (stateful_and_distributed, ["drop_last"]),
                (
                    sighted.always_shuffles_arrays,
                    ["length", "order", "reads", "drop_last", "seed", "resume"],
                ),
            ]
            if FRAMEWORKS
            else []
        ),
    ],
)
def test_every_law_holds_that_applies(make, lacks):
    report = report_loader(make, examples=70)
    assert report.passed, report
    assert statuses(report, "not applicable") == lacks


def test_a_class_from_a_notebook_or_exec_is_not_taken_for_a_generator():
    once = type("Once", (sighted.WorksOnce,), {"__module__": "builtins"})
    assert "coverage" in report_loader(once).broken


def test_a_report_is_data_and_a_table():
    report = report_loader(FloorLength, skip=["fairness"])
    assert report.broken == ["length"] and not report.passed
    status, finding, example = json.loads(json.dumps(report))["length"]
    assert (status, finding) == report["length"][:2]
    assert example == {"samples": 1, "batch_size": 2, "shuffle": False}
    lines = repr(report).splitlines()
    assert lines[:5] == [
        "length        BROKEN",
        "    len(loader) is 0, but an epoch should have 1 batch.",
        "    Usual cause: The number of samples is not divided by batch_size and then rounded up.",
        "    Smallest example: samples=1, batch_size=2, shuffle=False",
        "shapes        holds",
    ]
    assert "fairness      skipped" in lines
    assert "seed          not applicable: it has no seed argument" in lines


def test_only_a_passed_report_is_true():
    assert report_loader(Student, examples=5)
    assert not report_loader(FloorLength, examples=5)
    assert not report_loader(sighted.OffByOne, skip="no crash", examples=5)


def test_a_failed_report_is_not_written_as_an_empty_one(tmp_path):
    report = report_loader(FloorLength, examples=5)
    with open(tmp_path / "report.json", "w") as file:
        json.dump(report, file, indent=2)
    assert json.loads((tmp_path / "report.json").read_text())["length"][0] == "broken"


def test_broken_laws_come_first():
    assert list(report_loader(sighted.SeedsEveryEpoch, examples=1))[:3] == [
        "reshuffling",
        "fairness",
        "length",
    ]


def slices(X, y, batch_size):
    for i in range(0, len(X), batch_size):
        yield X[i : i + batch_size], y[i : i + batch_size]


def wastes_its_permutation(X, y, batch_size):
    np.random.permutation(len(X))
    return slices(X, y, batch_size)


@pytest.mark.parametrize(
    ("make", "law", "finding"),
    [
        (wastes_its_permutation, "reshuffling", "never shuffles"),
        (slices, "copies", "views of the dataset"),
        (sighted.HandsOutViews, "copies", "views of arrays that it keeps"),
        (sighted.GivesLists, "stacking", "lists"),
        (Student, "seed", "no seed argument"),
    ],
)
def test_a_missing_feature_is_a_fault_only_if_it_is_required(make, law, finding):
    check_loader(make, examples=10)
    with pytest.raises(AssertionError, match=f"^broken law: {law}\n.*required.*{finding}"):
        check_loader(make, require=[law], examples=10)


def test_a_required_law_that_holds_is_a_pass():
    check_loader(gx.DataLoader, require=["copies", "stacking", "seed", "resume"], examples=1)


def test_views_pass_but_a_reused_buffer_does_not():
    assert report_loader(blind.reused_buffer, skip="copies", examples=10).broken == ["ownership"]


@pytest.mark.parametrize(
    ("make", "law", "words"),
    [
        (sighted.LosesTheLastBatch, "coverage", "In epoch 0, sample 0 never came.*stops too early"),
        (sighted.WorksOnce, "coverage", "In epoch 1, .*uses up a generator"),
        (sighted.ResetsOnlyAtTheEnd, "coverage", "after a `break`"),
        (sighted.IndexesWithInt16, "coverage", "came more than once.*int16"),
        (blind.ShufflesAtEpochEnd, "reshuffling", "In epoch 0, .*only when an epoch ends"),
        (blind.WithReplacement, "coverage", "with replacement"),
        (blind.sattolo, "fairness", r"In 200 epochs, it happened \d+ times that "),
        (blind.ResumeRepeatsBatch, "resume", "counted after the `yield`"),
    ],
)
def test_a_finding_names_the_cause_that_fits(make, law, words):
    assert re.search(words, report_loader(make, examples=10)[law].finding, re.S)


def misspells(dataset, batch_size):
    yield numpy.stack(dataset)  # noqa: F821


def crashes_inside_numpy(dataset, batch_size):
    yield np.stack([])


def crashes_inside_grxdata(dataset, batch_size):
    return gx.DataLoader(gx.MapDataset(dataset, lambda sample: 1 / 0), batch_size)


@pytest.mark.parametrize("make", [misspells, crashes_inside_numpy, crashes_inside_grxdata])
def test_a_crash_comes_first_with_the_line_of_the_user_s_own_code(make):
    (_, source), first = inspect.getsourcelines(make)
    heading, what, line, *_ = repr(report_loader(make, examples=5)).splitlines()
    assert heading == "no crash      BROKEN" and what.startswith("    In epoch 0, it raised ")
    assert line == f"    At line {first + 1} of test_kit.py: {source.strip()}"


def test_a_loader_s_printing_is_cut_to_a_few_lines(capsys):
    log = logging.Logger("loader")

    def chatty(X, y, batch_size):
        log.handlers = log.handlers or [logging.StreamHandler()]
        for batch in slices(X, y, batch_size):
            print("a batch of", len(batch[1]))
            print(".", end="", file=sys.stderr, flush=True)
            yield batch

    assert report_loader(chatty, examples=10)
    out, err = capsys.readouterr()
    assert out.splitlines()[4:] == [
        "a batch of 1",
        "(The kit hid the rest of what your code printed.)",
    ]
    assert len(err) < 2100
    log.error("still heard")
    assert capsys.readouterr().err == "still heard\n"


def test_a_report_repeats_and_leaves_the_global_generators_alone():
    def report_then_draw(seed):
        random.seed(seed), np.random.seed(seed)
        return report_loader(sighted.AlwaysShuffles), random.random(), np.random.rand()

    first, *draws = report_then_draw(1)
    assert draws == [random.Random(1).random(), np.random.RandomState(1).rand()]
    assert report_then_draw(2)[0] == first


def test_a_skipped_law_is_left_out_but_cannot_hide_the_others():
    check_loader(FloorLength, skip="length")
    with pytest.raises(AssertionError, match=r'coverage +not checked: it needs "no crash" to hold'):
        check_loader(sighted.OffByOne, skip=["no crash"])


def test_a_crash_keeps_its_traceback_and_other_broken_laws_are_named():
    with pytest.raises(AssertionError) as caught:
        check_loader(sighted.OffByOne)
    assert isinstance(caught.value.__cause__, IndexError)
    with pytest.raises(AssertionError, match=r"\nAlso broken: fairness$"):
        check_loader(sighted.SeedsEveryEpoch)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": ["lenght"]}, "the laws are length"),
        ({"require": "sead"}, "cannot require"),
        ({"require": "seed", "skip": "seed"}, "both"),
        ({"timeout": 0}, "timeout"),
        ({"examples": 0}, "examples"),
        ({"size": 5}, "size"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        report_loader(Student, **options)


def mini_batches(X, Y, mini_batch_size=64, seed=0):
    order = np.random.default_rng(seed).permutation(len(X))
    return list(slices(X[order], Y[order], mini_batch_size))


def rows_at_a_time(X, Y, rows=64, seed=0):
    return mini_batches(X, Y, rows, seed)


def by_position(X, Y, batch_size, /, seed=0):
    return mini_batches(X, Y, batch_size, seed)


def test_a_seed_is_never_taken_for_shuffle():
    check_loader(mini_batches, require="seed", examples=10)


@pytest.mark.parametrize("make", [rows_at_a_time, by_position])
def test_the_suggested_adapter_is_right(make):
    with pytest.raises(TypeError) as caught:
        check_loader(make)
    check_loader(eval(str(caught.value).splitlines()[-1]), require="seed", examples=10)


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda data, mix, rows: None, "batch_size: make(data=dataset, mix=..., rows=...)"),
        (lambda data, batch_size, rng: None, "make(data=dataset, batch_size=batch_size, rng=...)"),
        (lambda batch_size: None, "an argument for the dataset"),
        (Student([], 1, False), "the class or function"),
    ],
)
def test_the_advice_does_not_guess_what_an_argument_means(make, advice):
    with pytest.raises(TypeError, match=re.escape(advice)):
        check_loader(make)


def changed(base, **methods):
    return type("Specimen", (base,), methods)


class SeedsTheGlobalGenerator(Student):
    def __init__(self, dataset, batch_size, shuffle, seed=0):
        super().__init__(dataset, batch_size, shuffle)
        random.seed(seed)


class DropsBeforeShuffling(Complete):
    def permutation(self, n):
        return super().permutation(len(self) * self.size if self.drop_last else n)


class CountsFromWhereItResumed(Complete):
    skipped = 0

    def state_dict(self):
        return self.state | {"done": max(self.state["done"] - self.skipped, 0)}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.skipped = state["done"]


@pytest.mark.parametrize(
    ("make", "law", "finding"),
    [
        (changed(Student, collate=lambda _, samples: samples[0][0]), "shapes", "must hold"),
        (changed(Student, stack=lambda _, values: np.stack(values) + 1), "alignment", "label"),
        (changed(Student, order=lambda self: self.dataset[:]), "no crash", "one whole number"),
        (changed(Complete, state_dict=lambda self: self.state), "resume", "changed as the loader"),
        (CountsFromWhereItResumed, "resume", "again one batch later"),
        (DropsBeforeShuffling, "drop_last", "the same samples"),
        (SeedsTheGlobalGenerator, "independence", "global"),
    ],
)
def test_the_finding_says_what_is_wrong(make, law, finding):
    verdict = report_loader(make, examples=70)[law]
    assert verdict.status == "broken" and finding in verdict.finding


def assert_idle():
    start = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - start < 0.1


def spin(*_):
    while True:
        pass


def polls_with_a_bare_except(_):
    while True:
        try:
            return queue.Queue().get(timeout=0.001)
        except:  # noqa: E722
            continue


def waits_for_a_thread(_):
    thread = threading.Thread(target=spin)
    thread.start()
    thread.join()


def waits_for_a_process(_):
    process = multiprocessing.Process(target=time.sleep, args=(60,))
    process.start()
    process.join()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    "hang",
    [
        spin,
        lambda _: threading.Event().wait(),
        polls_with_a_bare_except,
        waits_for_a_thread,
        waits_for_a_process,
    ],
)
def test_a_hang_is_a_verdict_and_leaves_nothing_running(hang):
    children = set(multiprocessing.active_children())
    report = report_loader(changed(Complete, __len__=hang), timeout=0.5)
    assert report.broken == ["no hang"] == list(report)[:1]
    source, first = inspect.getsourcelines(hang)
    line = re.search(r"At line (\d+) of test_kit.py", report["no hang"].finding)
    assert int(line[1]) in range(first, first + len(source))
    assert report["no hang"].example == {"samples": 1, "batch_size": 1, "shuffle": False}
    assert statuses(report, "holds") == ["no crash"]
    assert set(multiprocessing.active_children()) <= children
    assert_idle()


def test_ctrl_c_stops_the_loader_too(request):
    # A job in the background starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupted(_):
        time.sleep(0.1)
        _thread.interrupt_main()
        spin()

    with pytest.raises(KeyboardInterrupt):
        report_loader(changed(Student, __len__=interrupted))
    assert_idle()
