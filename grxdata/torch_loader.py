"""`as_dataloader`: our batches from a real torch DataLoader, which a trainer can take apart.

A trainer shards, skips and pads what the batch sampler lists, and builds a new loader around the
dataset. So the sampler lists a key for each row, and the dataset makes a batch from any keys.
"""

from collections.abc import Iterator
from itertools import repeat

import numpy as np
import torch
from torch.utils import data

from grxdata.backends.torch import TorchBackend
from grxdata.core.jobs import Job, shuffled
from grxdata.core.types import Batch, BatchT
from grxdata.loader import DataLoader, internals, require_chosen_order
from grxdata.ordering.sampling import Sampling
from grxdata.ordering.shards import detect_ranks
from grxdata.plan import Planner
from grxdata.recipe import Recipe
from grxdata.workers.seeding import seed_global_generators

RowKey = tuple[int, int, int, int]  # epoch, step, position, index

_UNREPEATABLE = (
    "{} needs an order that can be made again; pass seed= to the loader, and as a sampler use "
    "WeightedSampler or a sequence"
)


def as_dataloader(loader: DataLoader[BatchT]) -> data.DataLoader[BatchT]:
    """A torch DataLoader with the batches and draws of `loader`, for Accelerate and transformers.

    The trainer shards it, moves its batches to the device, and resumes it, as it does torch's own.

    Args:
        loader: one that was given `shuffle=` or a sampler. Its `num_workers` become torch's.

    >>> loader = DataLoader(np.arange(5), batch_size=2, shuffle=True, seed=0)
    >>> list(as_dataloader(loader))
    [tensor([3, 1]), tensor([0, 4]), tensor([2])]
    """
    require_chosen_order(loader, "as_dataloader")
    _refuse_what_a_trainer_does(loader)
    progress, planner = internals(loader)
    keys = _BatchKeys(progress.sampling, progress.upcoming_epoch)
    return TrainerLoader(_BatchMaker(keys, planner), keys, loader.num_workers)


def _refuse_what_a_trainer_does(loader: DataLoader[Batch]) -> None:
    progress, _ = internals(loader)
    is_on_cpu = loader.device is None or str(loader.device) == "cpu"
    refusals = [
        ("shard=", loader.shard, "the trainer shards it, so leave shard= out"),
        (
            "a sampler that is one rank's share",
            progress.sampling.sampler.own_rank is not None,
            "the trainer shards it, so pass shuffle=True and seed=",
        ),
        ("pad_last=", loader.pad_last, "the trainer evens out the last step, so leave it out"),
        ("backend=", loader.backend not in ("numpy", "torch"), 'pass backend="torch"'),
        ("device=", not is_on_cpu, "the trainer moves the batches, so leave device= out"),
        ("num_threads=", loader.num_threads, "torch's loader has no threads, so pass num_workers="),
        ("a loaded state", progress.loaded, "the trainer resumes it, so do not load one"),
    ]
    for what, applies, advice in refusals:
        if applies:
            raise ValueError(f"as_dataloader cannot honour {what}; {advice}")


class _BatchKeys:
    """The batch sampler. Each pass is a new epoch, unless `set_epoch` has named one."""

    def __init__(self, sampling: Sampling, epoch: int) -> None:
        self.sampling, self._epoch = sampling, epoch
        # Accelerate reads these two, to even out the last step.
        self.batch_size = None if sampling.sampler.gives_batches else sampling.batch_size
        self.drop_last = sampling.last == "drop"

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self.sampling.count_steps(shard=False)

    def __iter__(self) -> Iterator[list[RowKey]]:
        sampling, number = self.sampling, self._epoch
        if detect_ranks()[1] > 1 and not sampling.is_repeatable:
            raise ValueError(_UNREPEATABLE.format("training on several ranks"))
        epoch = sampling.epoch_of_shard(number, sampling.order(number), 0, (0, 1))
        self._epoch, step = number + 1, 0
        for span in shuffled(epoch, range(epoch.schedule.steps)):
            positions, indices = span.positions.tolist(), span.indices.tolist()
            for start in range(0, len(indices), span.batch_size):
                rows = slice(start, start + span.batch_size)
                yield list(zip(repeat(number), repeat(step), positions[rows], indices[rows]))
                step += 1


class _BatchMaker(data.Dataset[Batch]):
    """The dataset. torch calls `__getitems__` with one batch's keys."""

    def __init__(self, keys: _BatchKeys, planner: Planner) -> None:
        self._sampling, self._planner = keys.sampling, planner
        self.set_epoch = keys.set_epoch  # once batches are skipped, Accelerate tells only this
        self._backend = TorchBackend(torch.device("cpu"))
        self._recipes: dict[int, Recipe] = {}  # for the epoch that is under way

    def __len__(self) -> int:
        """The rows in an epoch, by which Accelerate knows the repeats in the last step."""
        sampler, length = self._sampling.sampler, len(self._sampling.dataset)
        return length if sampler.gives_batches else sampler.length(length)

    def __getitems__(self, keys: list[RowKey]) -> Batch:
        epochs, steps, positions, indices = zip(*keys)
        epoch, worker = epochs[0], data.get_worker_info()
        if epoch not in self._recipes:
            has_skipped = steps[0] > (worker.id if worker else 0)
            if has_skipped and not self._sampling.is_repeatable:
                raise ValueError(_UNREPEATABLE.format("resuming inside an epoch"))
            self._recipes = {epoch: self._planner.plan().batch_by_batch()}
        job = Job(epoch, self._sampling.seed, np.array(positions), np.array(indices), len(keys))
        if worker:
            seed_global_generators(job)
        try:
            result = self._recipes[epoch].make_in_advance(job)  # Accelerate reads one batch ahead
        except StopIteration as error:  # torch would take it for the end of the epoch
            raise RuntimeError("a transform or collate_fn raised StopIteration") from error
        return self._backend.convert_batch(result.data)


def _already_collated(batch: Batch) -> Batch:
    return batch


class TrainerLoader(data.DataLoader[BatchT]):
    def __init__(self, maker: _BatchMaker, keys: _BatchKeys, num_workers: int) -> None:
        options = {"collate_fn": _already_collated, "num_workers": num_workers}
        super().__init__(maker, batch_sampler=keys, **options)  # type: ignore[arg-type]
        self._sampling, self.set_epoch = keys.sampling, keys.set_epoch
        # Trainers read these, and torch lets nobody set them beside a batch sampler.
        object.__setattr__(self, "batch_size", keys.batch_size)
        object.__setattr__(self, "drop_last", keys.drop_last)

    def __iter__(self) -> Iterator[BatchT]:  # type: ignore[override]
        """`accelerator.prepare` builds a loader of its own, so this one has not been prepared."""
        if (ranks := detect_ranks()[1]) > 1 and self._sampling.shard is not False:
            raise RuntimeError(
                f"this is one of {ranks} distributed processes, and each would see every sample; "
                "use what accelerator.prepare(as_dataloader(loader)) returns, or pass shard=False "
                "to the loader if that is what you want"
            )
        return super().__iter__()
