"""The laws of shards."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from grxdata.testing.cases import Case
from grxdata.testing.laws import require
from grxdata.testing.report import Law, insist, judge
from grxdata.testing.trial import Order, Subject, Trial, joined


def check_shards(make: Callable[..., Any], *, skip: Iterable[str] = (), timeout: float = 8) -> None:
    """Check that the ranks together give each sample once, in equally many steps.

    `make` is as for `check_loader`, and also takes `rank` and `world_size`, or `shard`.

    >>> from grxdata import DataLoader
    >>> check_shards(DataLoader)
    """
    subject = Subject(make, timeout, sharded=True)
    # Left out are the cases that no loader can get right without an empty batch.
    cases = [
        Case(n, size, shuffle, seed=0, world_size=ranks)
        for n in [*range(2, 14), 301]
        for ranks in range(2, min(n, 4) + 1)
        for size in (1, 2, 3, 32)
        for shuffle in (False, True)
        if size > 1 or n % ranks == 0
    ]

    @cache
    def epochs(case: Case) -> list[tuple[Order, ...]]:
        """Each rank's order, in each epoch."""
        return list(zip(*(Trial(subject, case, rank).orders() for rank in range(case.world_size))))

    def law(check: Callable[[Case, int, tuple[Order, ...]], None]) -> Law:
        def on_each_epoch(_: Subject, case: Case) -> None:
            for epoch, ranks in enumerate(epochs(case)):
                check(case, epoch, ranks)

        return on_each_epoch, cases

    laws = {"coverage": law(_coverage), "overlap": law(_overlap), "equal steps": law(_equal_steps)}
    insist(judge(subject, laws, skip))


def _coverage(case: Case, epoch: int, ranks: tuple[Order, ...]) -> None:
    missing = set(range(case.samples)).difference(*map(joined, ranks))
    require(not missing, "coverage", f"in epoch {epoch}, no rank gave samples {sorted(missing)}")


def _overlap(case: Case, epoch: int, ranks: tuple[Order, ...]) -> None:
    owners: dict[int, int] = {}
    for rank, order in enumerate(ranks):
        for index in joined(order):
            finding = "in epoch {}, sample {} came on rank {} and again on rank {}"
            require(index not in owners, "overlap", finding, epoch, index, owners.get(index), rank)
            owners[index] = rank


def _equal_steps(case: Case, epoch: int, ranks: tuple[Order, ...]) -> None:
    steps = [sum(map(bool, order)) for order in ranks]  # an empty batch is no step
    require(len(set(steps)) == 1, "equal steps", f"in epoch {epoch}, the ranks take {steps} steps")
