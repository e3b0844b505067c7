"""Trying each law on its cases, and the report of the verdicts."""

import random
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np

from grxdata.testing.cases import Case
from grxdata.testing.laws import BrokenLaw, NotApplicable
from grxdata.testing.trial import Subject

Status = Literal["holds", "broken", "not applicable", "skipped", "not checked"]
Law = tuple[Callable[[Subject, Case], None], Sequence[Case]]


class Verdict(NamedTuple):
    status: Status
    finding: str = ""
    example: Case | None = None


class Report(dict[str, Verdict]):
    """Each law's verdict, by name. It prints as a table."""

    crash: BaseException | None = None  # what broke "no crash", with its traceback

    @property
    def broken(self) -> list[str]:
        return [law for law, verdict in self.items() if verdict.status == "broken"]

    @property
    def passed(self) -> bool:
        return not any(verdict.status in ("broken", "not checked") for verdict in self.values())

    def __repr__(self) -> str:
        lines = []
        for law, (status, finding, _) in self.items():
            if status == "broken":
                lines += [f"{law:<14}BROKEN", textwrap.indent(_evidence(self[law]), "    ")]
            else:
                lines.append(f"{law:<14}{status}: {finding}" if finding else f"{law:<14}{status}")
        return "\n".join(lines)


def _evidence(verdict: Verdict) -> str:
    return f"{verdict.finding}\nsmallest example: {verdict.example}"


def insist(report: Report) -> None:
    """Raise AssertionError unless the report is a pass."""
    if report.broken:
        law, *others = report.broken
        also = f"\nalso broken: {', '.join(others)}" if others else ""
        raise AssertionError(f"broken law: {law}\n{_evidence(report[law])}{also}") from report.crash
    if not report.passed:
        raise AssertionError(f"some laws could not be checked; mend that, or skip them:\n{report}")


def judge(subject: Subject, laws: Mapping[str, Law], skip: Iterable[str]) -> Report:
    names = [*laws, "no crash", "no hang"]
    skipped = {skip} if isinstance(skip, str) else set(skip)
    if unknown := skipped - set(names):
        raise ValueError(f"cannot skip {sorted(unknown)}; the laws are {', '.join(names)}")
    court = _Court(subject)

    def work() -> None:
        subject.find_options()
        for name, law in laws.items():
            if name not in skipped:
                court.try_law(name, law)

    with _seeded_globals():
        ended = subject.watchdog.run(work)
    if not ended:
        finding = f"no batch came for {subject.watchdog.timeout} s, in the test of {court.law}"
        court.verdicts["no hang"] = Verdict("broken", finding, court.case)
    report = Report()
    for name in names:
        untried = Verdict("not checked", "the loader hung") if name in laws else Verdict("holds")
        report[name] = Verdict("skipped") if name in skipped else court.verdicts.get(name, untried)
    report.crash = court.crash
    return report


class _Court:
    """Gathers verdicts. The test of one law may find another broken, and then proves nothing."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.verdicts: dict[str, Verdict] = {}
        self.crash: BaseException | None = None
        self.law = "its options"
        self.case: Case | None = None

    def try_law(self, name: str, law: Law) -> None:
        (check, cases), verdict = law, Verdict("not applicable", "too few examples")
        for case in self.subject.fit(cases):
            self.law, self.case = name, case
            try:
                check(self.subject, case)
                self.subject.watchdog.feed()
                verdict = Verdict("holds")
            except NotApplicable as reason:
                verdict = Verdict("not applicable", str(reason))
                break
            except BaseException as error:  # sys.exit() too
                self.subject.watchdog.feed()  # if it has given up, this ends the work
                if (broken := self._record(error, case)) == name:
                    return
                if verdict.status != "holds":
                    verdict = Verdict("not checked", f'it needs "{broken}" to hold')
        self.verdicts.setdefault(name, verdict)

    def _record(self, error: BaseException, case: Case) -> str:
        if isinstance(error, BrokenLaw):
            law, finding = error.law, error.finding
        else:
            law, finding, self.crash = "no crash", repr(error), self.crash or error
        if law not in self.verdicts or self.verdicts[law].status != "broken":
            self.verdicts[law] = Verdict("broken", finding, case)
        return law


@contextmanager
def _seeded_globals() -> Iterator[None]:
    """The same code gets the same report, and the caller's generators stay as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
