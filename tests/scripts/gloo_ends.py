"""Run a script, and fail if gloo's threads outlive it. They abort an exit only now and then."""

import gc
import runpy
import sys
import time
from pathlib import Path


def gloo_threads():
    try:
        return sum("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))
    except OSError:  # a thread ended while we looked
        return gloo_threads()


if __name__ == "__main__":
    gc.disable()  # so that no script passes by a lucky collection
    del sys.argv[0]
    kept_until_exit = runpy.run_path(sys.argv[0], run_name="__main__")
    deadline = time.monotonic() + 5  # a joined thread stays listed for a moment
    while gloo_threads():
        assert time.monotonic() < deadline, "something still holds the process group"
        time.sleep(0.01)
