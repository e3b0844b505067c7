"""What the two torch backends share."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence

from grxdata.arrays.convert import is_numeric, plain_numpy
from grxdata.backends.numpy import cannot_hold
from grxdata.core.fields import children, rebuild
from grxdata.core.kinds import is_array
from grxdata.core.types import Array, Batch, Path


def from_numpy(array: Array, path: Path) -> Array:
    """A tensor for an array of numbers. Tensors stay as they are, though outside any graph."""
    if isinstance(array, torch.Tensor):
        return array.detach() if array.requires_grad else array
    array = plain_numpy(array, path)
    try:
        if array.dtype.char == "Q":  # torch knows uint64 under only one of its two C names
            array = array.view(np.uint64)
        return torch.from_numpy(array) if is_numeric(array) else array
    except TypeError as error:
        raise cannot_hold("torch", path, array.dtype) from error


def map_movable(move: Callable[[Array, Path], Array], batch: Batch, path: Path = ()) -> Batch:
    """`move` every array but a PackedSequence's `batch_sizes`, which must stay on the CPU."""
    if is_array(batch):
        return move(batch, path)
    if (fields := children(batch)) is None:
        return batch
    stays = "batch_sizes" if isinstance(batch, PackedSequence) else None
    moved = [
        map_movable(from_numpy if stays and key == stays else move, field, (*path, key))
        for key, field in fields.items()
    ]
    return rebuild(batch, moved)
