"""Running code that may hang, and stopping it if it does.

It runs in a thread. A process would need a loader that pickles, which one from a notebook does
not, or a fork, which JAX does not survive.
"""

import ctypes
import multiprocessing
import threading
import time
from collections.abc import Callable

_strikes = threading.local()


class Stop(SystemExit):
    """Raised inside a thread to end it."""

    def __init__(self) -> None:
        # This runs in that thread. A loop with a bare `except:` cannot be ended, so it sleeps here.
        _strikes.count = getattr(_strikes, "count", 0) + 1
        if _strikes.count > 3:
            threading.Event().wait()


class Watchdog:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.gave_up = False
        self.feed()

    def feed(self) -> None:
        """Note a sign of life."""
        if self.gave_up:
            raise Stop
        self._deadline = time.monotonic() + self.timeout

    def run(self, work: Callable[[], None]) -> bool:
        """Return whether `work` ended without going unfed for `timeout` seconds."""
        threads, processes = set(threading.enumerate()), set(multiprocessing.active_children())
        # Threads that a daemon starts are daemons too, so none of them can hold up the exit.
        worker = threading.Thread(target=work, name="grxdata.testing", daemon=True)
        self.feed()
        worker.start()
        try:
            while worker.is_alive() and time.monotonic() < self._deadline:
                worker.join(0.05)
        finally:  # also on Ctrl-C
            self.gave_up = worker.is_alive()
            if self.gave_up:
                _stop(set(threading.enumerate()) - threads)
                for process in set(multiprocessing.active_children()) - processes:
                    process.kill()
                    process.join()
        return not self.gave_up


def _stop(threads: set[threading.Thread]) -> None:
    """A thread that is blocked uses no time, and gets the exception if it ever wakes."""
    for _ in range(10):
        alive = [thread.ident for thread in threads if thread.is_alive() and thread.ident]
        if not alive:
            return
        for ident in alive:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(ident), ctypes.py_object(Stop)
            )
        time.sleep(0.1)
