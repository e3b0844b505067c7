"""What workers/test_process_life.py runs, with the arguments START_METHOD POOL PLACE ENDING.

It prints "running" once its workers are, and "saved" with a position from its SIGTERM handler.
"""

import multiprocessing.util
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from grxdata import DataLoader, MapDataset

kept = []  # so that no garbage collector does the loader's work for it


def stuck_after_two(index):
    time.sleep(600 * (index > 1))
    return index


def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def wait_for_the_main_thread_to_end():
    while threading.main_thread().is_alive() and not multiprocessing.util.is_exiting():
        time.sleep(0.01)


def make_loader(pool, ending):
    goes_on = ending in ("finish", "handled sigterm", "outlive") or pool == "num_threads"
    dataset = MapDataset(range(20), int if goes_on else stuck_after_two)
    return DataLoader(dataset, 1, False, **{pool: 2})


def train(loader, ending):
    kept.append(batches := iter(loader))
    next(batches), next(batches)
    say("running", os.getpid(), *(worker.pid for worker in multiprocessing.active_children()))
    if ending == "raise":
        raise KeyError("from the loop")
    if ending == "sys.exit":
        sys.exit(3)
    while ending in ("ctrl-c", "sigterm", "kill"):
        time.sleep(0.01)
    while ending == "handled sigterm" and "saved" not in kept:
        time.sleep(0.01)
    if ending == "outlive":
        wait_for_the_main_thread_to_end()
    if ending != "break":
        say("batches", 2 + len(list(batches)), len(list(loader)))
    if ending == "outlive":  # and leave a late pass unfinished
        kept.append(late := iter(make_loader("num_workers", ending)))
        next(late)


def main(method, pool, place, ending):
    multiprocessing.set_start_method(method, force=True)
    if place.startswith("child"):
        inner = place.removeprefix("child").removeprefix("'s ") or "script"
        child = multiprocessing.Process(target=main, args=(method, pool, inner, ending))
        if ending == "handled sigterm":
            signal.signal(signal.SIGTERM, lambda *_: None)
        with suppress(KeyboardInterrupt):  # or this traceback could mingle with the child's
            child.start()
            child.join()
        return

    def save(*_):
        say("saved", loader.state_dict()["position"])
        kept.append("saved")

    kept.append(loader := make_loader(pool, ending))
    if ending == "handled sigterm":
        signal.signal(signal.SIGTERM, save)
    if place == "script":
        return train(loader, ending)
    if place == "executor":  # whose thread idles on, until Python ends it
        kept.append(executor := ThreadPoolExecutor(1))
        return executor.submit(train, loader, ending).result()
    if ending == "outlive":
        list(loader)  # so workers that are kept were started by another thread than their user
    # Ctrl-C only reaches the main thread, and Python waits for any other that is no daemon.
    thread = threading.Thread(target=train, args=(loader, ending), daemon=ending == "ctrl-c")
    thread.start()
    while thread.is_alive() and (ending != "outlive" or len(kept) < 2):
        time.sleep(0.01)
    while ending == "outlive" and not multiprocessing.active_children():
        time.sleep(0.01)


if __name__ == "__main__":
    main(*sys.argv[1:])
