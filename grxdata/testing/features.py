"""The laws that compare loaders, or that need drop_last, a seed or saved state."""

import copy
import reprlib
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from grxdata.testing.cases import Case
from grxdata.testing.laws import BrokenLaw, NotApplicable, equal, require
from grxdata.testing.trial import ENOUGH, EPOCHS, Order, Subject, Trial, joined


def _whole_orders(trial: Trial) -> list[Order]:
    """A loader's epochs when it is left alone. Unless they are whole, no comparison is fair."""
    orders = trial.orders()
    law = "drop_last" if trial.case.drop_last else "coverage"
    require(all(map(trial.is_whole, orders)), law, f"the epochs are {reprlib.repr(orders)}")
    return orders


def independence(subject: Subject, case: Case) -> None:
    others = case._replace(seed=1), Case(case.samples + 3, case.batch_size + 1, True)
    alone, *_ = [_whole_orders(Trial(subject, each)) for each in (case, *others)]
    exact = subject.repeats(case)
    trials = [Trial(subject, each) for each in (case, *others)]
    for epoch in range(EPOCHS):
        try:
            steps = list(zip_longest(*(trial.batches(epoch) for trial in trials)))
            orders = [[t.indices(b) for b in column if b] for t, column in zip(trials, zip(*steps))]
        except Exception as error:
            raise BrokenLaw("independence", f"beside other loaders, it raises {error!r}") from None
        whole = len(orders) == len(trials) and all(map(Trial.is_whole, trials, orders))
        finding = f"side by side, three loaders gave {reprlib.repr(orders)}"
        require(whole, "independence", finding)
        finding = "its order changes when other loaders are made and used; is its generator global?"
        require(not exact or orders[0] == alone[epoch], "independence", finding)


def drop_last(subject: Subject, case: Case) -> None:
    subject.needs("drop_last")
    if not case.batches:
        with suppress(ValueError):  # refusing an empty epoch is as good as giving one
            require(not Trial(subject, case).order(0), "drop_last", "it gave a short batch")
        return
    trial = Trial(subject, case)
    if hasattr(trial.loader, "__len__"):
        found = len(trial.loader)
        require(found == case.batches, "drop_last", f"len() is {found}, not {case.batches}")
    orders = _whole_orders(trial)
    for order in orders:
        sizes = list(map(len, order))
        finding = f"the batches have sizes {reprlib.repr(sizes)}"
        require(set(sizes) == {case.batch_size}, "drop_last", finding)
        if subject.takes("shuffle") and not case.shuffle:
            in_order = joined(order) == list(range(sum(sizes)))
            require(in_order, "drop_last", f"unshuffled, it gave {reprlib.repr(order)}")
    # Five or more of 300 samples are left out of three epochs alike less than once in 10^20.
    if case.shuffle and case.samples >= 300 and case.samples % case.batch_size >= 5:
        varies = len({frozenset(joined(order)) for order in orders}) > 1
        in_order = joined(orders[0]) == sorted(joined(orders[0]))
        require(varies or in_order, "drop_last", "each epoch leaves out the same samples")


def seed(subject: Subject, case: Case) -> None:
    subject.needs("seed")
    subject.needs_shuffle(True)
    first, again = Trial(subject, case).orders(), Trial(subject, case).orders()
    for epoch in range(EPOCHS):
        finding = f"two loaders with the same seed differ in epoch {epoch}"
        require(first[epoch] == again[epoch], "seed", finding)
    if case.samples >= ENOUGH:
        other = Trial(subject, case._replace(seed=(case.seed or 0) + 1)).orders()
        for epoch in range(EPOCHS):
            finding = f"the next seed gives the same order in epoch {epoch}"
            require(first[epoch] != other[epoch], "seed", finding)


def resume(subject: Subject, case: Case) -> None:
    trial = Trial(subject, case)
    if not (hasattr(trial.loader, "state_dict") and hasattr(trial.loader, "load_state_dict")):
        raise NotApplicable("it has no state_dict() and load_state_dict()")
    if case.drop_last and not subject.takes("drop_last"):
        return
    _whole_orders(Trial(subject, case))
    exact = subject.repeats(case)
    saved: list[tuple[int, int, Any, Any]] = []  # epoch, batches done, the state, and a copy

    def save(epoch: int, done: int) -> None:
        state = trial.loader.state_dict()
        saved.append((epoch, done, state, copy.deepcopy(state)))

    orders: list[Order] = [[] for _ in range(EPOCHS)]
    save(-1, 0)
    for epoch in range(EPOCHS - 1):
        for batch in trial.batches(epoch):
            orders[epoch].append(trial.indices(batch))
            save(epoch, len(orders[epoch]))
        save(epoch, len(orders[epoch]))
    orders[-1] = trial.order(EPOCHS - 1)

    for epoch, done, state, was in saved:
        when = f"saved after {done} batches of epoch {max(epoch, 0)}"
        require(equal(state, was), "resume", f"the state {when} changes as the loader goes on")
        rest = orders[epoch][done:] if done else []
        resumed = _restored(trial, state, epoch)
        if rest:
            _require_rest(resumed.order(None), rest, when)
        # A loader saved at the very end of an epoch may first finish it, with an empty pass.
        following = resumed.order(epoch + 1) or ([] if rest else resumed.order(epoch + 1))
        right = following == orders[epoch + 1] if exact else resumed.is_whole(following)
        require(right, "resume", f"{when}, the next epoch is {following}, not {orders[epoch + 1]}")
        if len(rest) > 1:
            resumed = _restored(trial, was, epoch)
            batches = resumed.batches(None)  # kept alive, as in a loop that saves
            next(batches, None)
            twice = _restored(trial, resumed.loader.state_dict(), epoch)
            _require_rest(twice.order(None), rest[1:], f"{when}, and again one batch later")


def _restored(trial: Trial, state: Any, epoch: int) -> Trial:
    twin = Trial(trial.subject, trial.case)
    if not hasattr(twin.loader, "set_epoch"):
        twin.set_epoch(max(epoch, 0))  # torch's samplers leave their epoch to the training loop
    twin.loader.load_state_dict(copy.deepcopy(state))
    return twin


def _require_rest(found: Order, rest: Order, when: str) -> None:
    require(found == rest, "resume", f"{when}, it goes on with {found}, not {rest}")
