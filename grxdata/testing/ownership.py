"""The laws about who may change the dataset and the batches."""

import copy

import numpy as np

from grxdata.arrays.convert import as_numpy
from grxdata.core.kinds import is_array
from grxdata.testing.batches import Batch, read_batch
from grxdata.testing.cases import SCRIBBLE, Case
from grxdata.testing.comparing import equal
from grxdata.testing.laws import BrokenLaw, NotApplicable
from grxdata.testing.trial import Subject, Trial


def ownership(subject: Subject, case: Case) -> None:
    """The loader changes neither the dataset nor a batch that it has given."""
    trial = Trial(subject, case)
    kept: list[Batch] = []
    for epoch in range(2):
        kept += trial.batches(epoch)
        if not equal(trial.lent, (trial.x, trial.y)):
            raise BrokenLaw(
                "ownership",
                f"By the end of epoch {epoch}, the loader had changed the dataset.",
                "The data is shuffled or edited in place. Shuffle the indices instead.",
            )
    for batch in kept:
        now = read_batch(batch.given, batch.name)
        if not (np.array_equal(now.x, batch.x) and np.array_equal(now.y, batch.y)):
            raise BrokenLaw(
                "ownership",
                f"The loader overwrote {batch.name} after giving it.",
                "One array or list is filled again and again. Make a new one for each batch.",
            )


def copies(subject: Subject, case: Case) -> None:
    """The caller may edit a batch. Slices do not allow that, and are right all the same."""
    trial = Trial(subject, case)
    kept = [*trial.batches(0), *trial.batches(1)]
    before = copy.deepcopy(trial.lent)
    for batch in kept:
        # A plain list is spared: it holds the dataset's own samples by design.
        for array in map(as_numpy, filter(is_array, batch.fields)):
            if array.flags.writeable:
                array[...] = np.array(SCRIBBLE).astype(array.dtype)
    cause = "A slice such as X[i:j] is a view, so editing it changes X too. Add .copy()."
    if not equal(trial.lent, before):
        raise NotApplicable("its batches are views of the dataset, and not copies", cause)
    if any(SCRIBBLE in batch.x or SCRIBBLE in batch.y for batch in trial.batches(2)):
        raise NotApplicable("its batches are views of arrays that it keeps, and not copies", cause)
