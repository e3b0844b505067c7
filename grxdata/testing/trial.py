"""Building somebody's loader for a case, and running its epochs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from grxdata.testing.batches import Batch, read_batch
from grxdata.testing.calling import Maker
from grxdata.testing.cases import Case, Pairs, arrays
from grxdata.testing.laws import BrokenLaw, NotApplicable, require
from grxdata.testing.watchdog import Watchdog

EPOCHS = 3
ENOUGH = 32  # two fair shuffles of this many samples agree less than once in 10^35

Order = list[list[int]]  # the samples in each batch of an epoch


def joined(order: Iterable[list[int]]) -> list[int]:
    return list(chain.from_iterable(order))


class Subject:
    """The code under test."""

    def __init__(self, make: Callable[..., Any], timeout: float, sharded: bool = False) -> None:
        self.maker, self.watchdog = Maker(make, sharded), Watchdog(timeout)
        self._trials: dict[Case, Trial] = {}

    def find_options(self) -> None:
        """`**kwargs` may pass an option on, refuse it or swallow it, so try it and see."""

        def drops() -> bool:
            return len(Trial(self, Case(5, 2, False, drop_last=True)).order(0)) == 2

        def seeds() -> bool:
            a, b, c = (Trial(self, Case(ENOUGH, 8, True, seed)).order(0) for seed in (1, 1, 2))
            return a == b != c

        for option, works in ("seed", seeds), ("drop_last", drops):
            if self.maker.takes_any and not self.takes(option):
                self.maker.names[option], offered = option, False
                with suppress(Exception, SystemExit):
                    offered = works()
                if not offered:
                    del self.maker.names[option]

    def fit(self, cases: Iterable[Case]) -> list[Case]:
        """The cases without the seeds that it cannot be given."""
        fitted = (case if self.takes("seed") else case._replace(seed=None) for case in cases)
        return list(dict.fromkeys(fitted))

    def trial(self, case: Case) -> "Trial":
        """One trial per case, for the laws that only look at its `history`."""
        if case not in self._trials:
            self._trials[case] = Trial(self, case)
        return self._trials[case]

    def takes(self, option: str) -> bool:
        return option in self.maker.names

    def needs(self, option: str) -> None:
        if not self.takes(option):
            raise NotApplicable(f"it has no {option} argument")

    def needs_shuffle(self, shuffle: bool) -> None:
        """A loader with no shuffle argument is judged as what it turns out to be."""
        if not self.takes("shuffle"):
            order = joined(Trial(self, Case(ENOUGH, 4, shuffle)).order(0))
            if shuffle == (order == sorted(order)):
                self.needs("shuffle")

    def repeats(self, case: Case) -> bool:
        """Whether these settings fix the order, so that a second loader must give it too."""
        probe = case._replace(samples=ENOUGH, batch_size=8)
        return Trial(self, probe).orders() == Trial(self, probe).orders()


class Trial:
    """One loader, on data of its own."""

    def __init__(self, subject: Subject, case: Case, rank: int = 0) -> None:
        self.subject, self.case, self.rank = subject, case, rank
        self.x, self.y = arrays(case)
        self.lent = self.x.copy(), self.y.copy()
        self.reads: list[int] = []
        self._index = {label: index for index, label in enumerate(self.y.tolist())}
        self.loader = self._make(0)
        # A generator or a list is a single epoch, so the next one takes another call.
        built_in = type(self.loader).__module__ in ("builtins", "itertools")
        self._per_epoch = built_in and not hasattr(self.loader, "__dict__")
        self._used = False
        self._history: dict[str, list[Batch]] = {}

    def _make(self, epoch: int) -> Any:
        maker, case = self.subject.maker, self.case
        options = case._asdict() | {"epoch": epoch, "rank": self.rank}
        options["shard"] = self.rank, case.world_size
        if case.seed is None and maker.default("seed") is None:
            del options["seed"]
        else:  # a function can give a new order only if its caller changes the seed or epoch
            options["seed"] = (case.seed or 0) + (0 if self.subject.takes("epoch") else epoch)
        self.subject.watchdog.feed()
        return maker(
            self.lent if maker.takes_arrays else (Pairs(*self.lent, self.reads),), **options
        )

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.loader, "set_epoch"):
            self.loader.set_epoch(epoch)
        elif hasattr(getattr(self.loader, "sampler", None), "set_epoch"):
            self.loader.sampler.set_epoch(epoch)

    def batches(self, epoch: int | None) -> Iterator[Batch]:
        """One pass. The loader is told the epoch, if there is one and it has a way to listen."""
        if self._per_epoch and self._used:
            self.loader = self._make(epoch or 0)
        self._used = True
        if epoch is not None:
            self.set_epoch(epoch)
        for count, batch in enumerate(self.loader):
            self.subject.watchdog.feed()
            require(count <= 2 * self.case.samples, "coverage", "the epoch does not end")
            yield read_batch(batch)

    def indices(self, batch: Batch) -> list[int]:
        try:
            return [self._index[label] for label in batch.y.tolist()]
        except KeyError as error:
            raise BrokenLaw("alignment", f"no sample has the label {error}") from None

    def order(self, epoch: int | None) -> Order:
        return [self.indices(batch) for batch in self.batches(epoch)]

    def orders(self) -> list[Order]:
        return [self.order(epoch) for epoch in range(EPOCHS)]

    def is_whole(self, order: Order) -> bool:
        """Whether an epoch has as many samples as it should, and none twice."""
        case, seen = self.case, joined(order)
        wanted = min(case.samples, case.batches * case.batch_size)
        return len(seen) == len(set(seen)) == wanted

    def history(self) -> dict[str, list[Batch]]:
        """Two epochs, and one more after a pass that stopped early. They are run only once."""
        # Not a cached_property: on Python 3.11 a loader that hung would keep its lock for good.
        if not self._history:
            epochs = {f"epoch {epoch}": list(self.batches(epoch)) for epoch in range(2)}
            next(self.batches(2), None)
            self._history = epochs | {"the epoch after a break": list(self.batches(3))}
        return self._history
