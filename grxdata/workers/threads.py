"""A thread that works ahead. It does the jobs itself, or receives them from a worker process."""

import threading
from collections.abc import Callable
from copy import copy
from functools import partial
from queue import SimpleQueue

from grxdata.arrays.convert import wait_for_gpu
from grxdata.core.jobs import Job, Result
from grxdata.recipe import Recipe

Finish = Callable[[Result], Result]  # the backend's share of the work, such as pinning memory
Task = Callable[[], object]

_NAME = "grxdata"


class TaskThread:
    """Runs tasks in order. It starts with the first, as a process should fork with no threads."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._stopped = False
        self._thread: threading.Thread | None = None

    def put(self, task: Task) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name=_NAME, daemon=True)
            self._thread.start()
        self._tasks.put(task)

    def rest(self) -> None:
        """End once every task is done. The next task starts a new thread."""
        if self._thread is not None:
            self._tasks.put(None)
            self.join()
            self._thread = None

    def stop(self) -> None:
        """End for good, as soon as may be."""
        self._stopped = True
        self._tasks.put(None)

    def join(self) -> None:
        # The garbage collector can close an abandoned pass from any thread, one of these included.
        if self._thread is not None and threading.current_thread().name != _NAME:
            self._thread.join()

    def _serve(self) -> None:
        while (task := self._tasks.get()) and not self._stopped:
            task()


class Worker:
    """Its thread turns jobs into results, in order. Subclasses say how."""

    def __init__(self) -> None:
        self._thread = TaskThread()
        self._outcomes: SimpleQueue[Result | BaseException] = SimpleQueue()

    def start(self, job: Job, finish: Finish) -> None:
        self._thread.put(partial(self._do, job, finish))

    def result(self) -> Result:
        """That of the oldest job that has been started."""
        outcome = self._outcomes.get()
        if isinstance(outcome, Result):
            return outcome
        try:
            raise outcome
        finally:
            del outcome  # or its traceback would keep the failed pass alive

    def wind_down(self, is_kept: bool) -> None:
        """No more jobs will come in this pass."""

    def rest(self) -> None:
        """Leave no thread running between passes. All results have been taken."""
        self._thread.rest()

    def stop(self) -> None:
        self._thread.stop()

    def join(self) -> None:
        self._thread.join()

    def _do(self, job: Job, finish: Finish) -> None:
        try:
            self._outcomes.put(finish(self._make(job)))
        except BaseException as error:
            self._outcomes.put(error)

    def _make(self, job: Job) -> Result:
        raise NotImplementedError


class ThreadWorker(Worker):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = copy(recipe)  # like a process, each thread weighs its own first job

    def _make(self, job: Job) -> Result:
        result = self._recipe.make_in_advance(job)
        wait_for_gpu(result.data)  # the consumer's CUDA stream would not wait for this thread's
        return result
