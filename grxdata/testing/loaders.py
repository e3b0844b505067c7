"""Grading a loader: which laws there are, and on which cases each is tried."""

from collections.abc import Callable, Iterable
from typing import Any

from grxdata.testing import epochs, fairness, features
from grxdata.testing.cases import Case, cases
from grxdata.testing.report import Law, Report, insist, judge
from grxdata.testing.trial import ENOUGH, Subject


def report_loader(
    make: Callable[..., Any],
    *,
    skip: Iterable[str] = (),
    examples: int = 150,
    size: int = 1000,
    timeout: float = 8,
) -> Report:
    """Every law's verdict on the loader from `make(dataset, batch_size=..., shuffle=...)`.

    >>> from grxdata import DataLoader
    >>> report_loader(DataLoader)["coverage"].status
    'holds'

    Args:
        make: a class or a function, which may take `(X, y)` in place of the dataset.
        skip: the names of laws to leave out.
        examples: how many datasets and settings the laws of a plain epoch are tried on.
        size: the number of samples in the largest test of fairness.
        timeout: the seconds without a batch after which the loader has hung.
    """
    if size < ENOUGH:
        raise ValueError(f"size must be at least {ENOUGH}, got {size}")
    return judge(Subject(make, timeout), _laws(cases(examples), size), skip)


def check_loader(
    make: Callable[..., Any],
    *,
    skip: Iterable[str] = (),
    examples: int = 150,
    size: int = 1000,
    timeout: float = 8,
) -> None:
    """`report_loader`, raising AssertionError with the first broken law and its example."""
    insist(report_loader(make, skip=skip, examples=examples, size=size, timeout=timeout))


def _laws(plain: list[Case], size: int) -> dict[str, Law]:
    seed = 0  # which `if seed:` takes for no seed at all
    seeds = None, seed
    small = [Case(n, b, s, seed) for n, b in ((2, 1), (5, 2), (6, 3)) for s in (False, True)]
    small += [Case(7, 2, True)]
    dropping = [case._replace(drop_last=True) for case in plain]
    shuffled = [Case(3, 2, True, s) for s in seeds] + [Case(7, 3, True, seed)]
    return {
        "length": (epochs.length, plain),
        "shapes": (epochs.shapes, plain),
        "dtypes": (epochs.dtypes, plain),
        "alignment": (epochs.alignment, plain),
        "coverage": (epochs.coverage, plain),
        "batch size": (epochs.batch_size, plain),
        "order": (epochs.order, [case for case in plain if not case.shuffle]),
        "ownership": (epochs.ownership, plain),
        "reads": (epochs.reads, [Case(300, 4, s) for s in (False, True)]),
        "reshuffling": (fairness.reshuffling, [Case(ENOUGH, 4, True, s) for s in seeds]),
        "fairness": (fairness.fairness, [*shuffled, Case(size, 32, True, seed)]),
        "independence": (features.independence, small),
        "drop_last": (features.drop_last, dropping),
        "seed": (features.seed, [Case(n, 2, True, s) for n in (4, ENOUGH) for s in (0, 7)]),
        "resume": (features.resume, [*small, Case(7, 2, True, seed, drop_last=True)]),
    }
