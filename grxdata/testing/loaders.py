"""The laws of loaders."""

import math
from collections.abc import Callable
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from grxdata.interop import as_numpy
from grxdata.testing.laws import require, search
from grxdata.testing.strategies import shapes

_MOST_SAMPLES = 32
_EPOCHS, _MOST_EPOCHS = 4, 12
_ENOUGH_TO_SHUFFLE = 16  # fairly shuffled, one place keeps its sample 12 times with odds 16^-11


class Case(NamedTuple):
    samples: int
    batch_size: int
    shuffle: bool
    fields: tuple[tuple[str, tuple[int, ...]], ...]  # each one's dtype and shape

    def column(self, field: int) -> np.ndarray:
        """Every value, modulo _MOST_SAMPLES, is the index of its sample."""
        dtype, shape = self.fields[field]
        pattern = np.arange(math.prod(shape)).reshape(shape) % 7 * _MOST_SAMPLES
        return np.add.outer(np.arange(self.samples), pattern).astype(dtype)


_fields = st.tuples(st.sampled_from(["int64", "float32", "uint8", "float64"]), shapes)
_cases = st.builds(
    Case,
    st.integers(1, _MOST_SAMPLES),
    st.integers(1, 9),
    st.booleans(),
    st.lists(_fields, min_size=2, max_size=3).map(tuple),
)


def check_loader(make: Callable[..., Any], *, examples: int = 150) -> None:
    """Check anybody's loader, built by `make(dataset, batch_size=..., shuffle=...)`.

    The laws are length, coverage, alignment, shapes, dtypes, order, reshuffling and ownership.
    A broken one raises AssertionError with its name and the smallest example found.

    >>> from grxdata import DataLoader
    >>> check_loader(DataLoader, examples=10)
    """
    search(_cases, lambda case: _check(make, case), examples)


def _check(make: Callable[..., Any], case: Case) -> None:
    columns = [case.column(field) for field in range(len(case.fields))]
    # Labels are Python ints, as in most datasets.
    rows = [c.tolist() if c.ndim == 1 and c.dtype.kind == "i" else list(c.copy()) for c in columns]
    dataset = list(zip(*rows))
    loader = make(dataset, batch_size=case.batch_size, shuffle=case.shuffle)
    count = math.ceil(case.samples / case.batch_size)
    require(hasattr(loader, "__len__"), "length", "the loader has no len()")
    require(len(loader) == count, "length", f"len() is {len(loader)}, not {count}")
    orders: list[list[list[int]]] = []
    while len(orders) < _EPOCHS or (_poor_shuffle(orders, case) and len(orders) < _MOST_EPOCHS):
        if len(orders) == 2:
            next(iter(loader))  # the epoch after a peek or a break must be whole too
        orders.append(_check_epoch(islice(loader, count + 1), case, columns, len(orders)))
        intact = len(dataset) == case.samples and all(
            np.array_equal([sample[field] for sample in dataset], column)
            for field, column in enumerate(columns)
        )
        require(intact, "ownership", "running an epoch and editing its batches changed the dataset")
        run = list(chain(*orders[-1]))
        require(case.shuffle or run == sorted(run), "order", f"unshuffled, the order is {run}")
    fault = _poor_shuffle(orders, case)
    require(not fault, "reshuffling", f"in {len(orders)} epochs, {fault}: {orders[0]}")


def _poor_shuffle(orders: list[list[list[int]]], case: Case) -> str:
    """What has stayed the same in all these epochs, and would not under a fair shuffle."""
    if not case.shuffle or case.samples < _ENOUGH_TO_SHUFFLE:
        return ""
    runs = [list(chain(*order)) for order in orders]
    views: dict[str, list[Any]] = {
        "the order": list(map(tuple, runs)),
        "the last sample": [run[-1] for run in runs],
        "the first half's samples": [frozenset(run[: case.samples // 2]) for run in runs],
    }
    if case.batch_size > 1:
        views["the last batch's samples"] = [frozenset(order[-1]) for order in orders]
    return next(
        (f"{name} never changed" for name, seen in views.items() if len(set(seen)) == 1), ""
    )


def _check_epoch(batches: Any, case: Case, columns: list[Any], epoch: int) -> list[list[int]]:
    """Check one epoch and then overwrite it. Return the samples in each of its batches."""
    order, kept = [], []
    for batch in batches:
        fits = isinstance(batch, tuple | list) and len(batch) == len(columns)
        require(
            fits, "shapes", "a batch must be a tuple of {} fields, got {!r}", len(columns), batch
        )
        require(all(hasattr(f, "shape") for f in batch), "shapes", "not all arrays: {!r}", batch)
        arrays = list(map(as_numpy, batch))
        if type(batch[0]).__module__.startswith("jax"):  # it narrows 64-bit values by design
            arrays = [
                a.astype(c.dtype) if a.dtype.kind == c.dtype.kind else a
                for a, c in zip(arrays, columns)
            ]
        order.append(_check_batch(arrays, columns, epoch))
        kept += [(array, array.copy()) for array in arrays]
    seen = sorted(index for batch in order for index in batch)
    require(seen == list(range(case.samples)), "coverage", f"epoch {epoch} gave samples {order}")
    sizes = list(map(len, order))
    full = set(sizes[:-1]) <= {case.batch_size} and 0 < sizes[-1] <= case.batch_size
    require(full, "length", f"the batches have sizes {sizes}")
    for array, was in kept:
        require(np.array_equal(array, was), "ownership", "a later batch overwrote an earlier one")
        if array.flags.writeable:
            array[...] = 255
    return order


def _check_batch(arrays: list[np.ndarray], columns: list[Any], epoch: int) -> list[int]:
    for field, (array, column) in enumerate(zip(arrays, columns)):
        name, wanted = f"field {field}", (*(arrays[0].shape[:1] or (1,)), *column.shape[1:])
        require(array.shape == wanted, "shapes", f"{name} has shape {array.shape}, not {wanted}")
        require(
            array.dtype == column.dtype,
            "dtypes",
            "{} is {}, not {}",
            name,
            array.dtype,
            column.dtype,
        )
        edited = epoch and (array == 255).any()
        require(not edited, "ownership", "edits to the last epoch's batches show in this one")
    indices = [int(row.flat[0]) % len(columns[0]) for row in arrays[0][..., None]]
    for field, (array, column) in enumerate(zip(arrays, columns)):
        aligned = np.array_equal(array, column[indices])
        require(aligned, "alignment", "field {} is {} for samples {}", field, array, indices)
    return indices
