"""The other loaders, each set up as its documentation advises, giving torch tensors."""

import itertools
from functools import partial

import numpy as np
import torch
from torch.utils import data

from bench.harness import HAND, Epochs

WORKER_COUNTS = 0, 1, 2, 3


def tensors(*arrays):
    return tuple(map(torch.from_numpy, arrays))


def normalizer(mean, std, shape):
    """The best arithmetic that we know: one cast, then two operations in place."""
    scale, shift = np.float32(1 / (255 * std)), np.float32(mean / std)
    if len(scale) > 1:  # NumPy is fastest on long runs, so spell out whole images
        scale, shift = (np.repeat(v, np.prod(shape[1:])) for v in (scale, shift))
    repeats = 4 if 1 < len(scale) < 8192 else 1
    scale, shift = np.tile(scale, repeats), np.tile(shift, repeats)

    def prepare(pixels):
        floats = pixels.astype(np.float32, order="C")
        step = 1 if len(scale) == 1 else floats[0].size * (1 if len(floats) % repeats else repeats)
        runs = floats.reshape(-1, step) if step > 1 else floats
        runs *= scale[:step]
        runs -= shift[:step]
        return floats

    return prepare


class Samples:
    """A plain Python dataset."""

    def __init__(self, length, read):
        self.length, self.read = length, read

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.read(index)


def torch_loaders(dataset, batch_size, workers=(0,), **options):
    return {
        f"torch, {count} workers" if count else "torch": data.DataLoader(
            dataset, batch_size, True, num_workers=count, persistent_workers=count > 0, **options
        )
        for count in workers
    }


def index_batches(n, batch_size):
    order = np.random.default_rng().permutation(n)
    return (order[start : start + batch_size] for start in range(0, n, batch_size))


def grain_loader(dataset, batch_size, finish, threads=0):
    import grain

    seeds = itertools.count()
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    source = grain.MapDataset.source(dataset)
    return Epochs(
        lambda: source.shuffle(next(seeds)).batch(batch_size).map(finish).to_iter_dataset(options)
    )


def spdl_loader(n, batch_size, read_batch):
    from spdl.pipeline import PipelineBuilder

    def epoch():
        builder = PipelineBuilder().add_source(index_batches(n, batch_size))
        pipeline = builder.pipe(read_batch, concurrency=2).add_sink(4).build(num_threads=2)
        with pipeline.auto_stop():
            yield from pipeline

    return Epochs(epoch)


def mlx_loaders(x, y, batch_size, prepare, augment=lambda stream: stream):
    import mlx.data

    buffer = mlx.data.buffer_from_vector([{"x": row, "y": label} for row, label in zip(x, y)])

    def epoch(threads):
        stream = augment(buffer.shuffle().to_stream()).batch(batch_size)
        for batch in stream.prefetch(4, threads) if threads else stream:
            yield tensors(prepare(batch["x"]), batch["y"])

    names = "mlx-data", "mlx-data, 1 thread", "mlx-data, 2 threads"
    return {name: Epochs(partial(epoch, threads)) for threads, name in enumerate(names)}


def array_peers(x, y, batch_size, prepare):
    """Every peer on two arrays. `prepare` is the work on each batch of x, in NumPy."""
    import jax_dataloader
    from tensordict import TensorDict

    n, (tx, ty) = len(x), tensors(x, y)

    def read(rows):
        return tensors(prepare(x.take(rows, 0)), y.take(rows))

    def finish(batch):
        return tensors(prepare(np.asarray(batch[0])), np.asarray(batch[1]))

    def finished(loader):
        return Epochs(lambda: map(finish, loader))

    batch_sampler = data.BatchSampler(data.RandomSampler(range(n)), batch_size, drop_last=False)
    table = TensorDict({"x": tx, "y": ty}, batch_size=[n])
    # Workers cost milliseconds per batch, so they are only worth trying on large ones.
    workers = (0, 2) if batch_size > 128 else (0,)
    plain = torch_loaders(data.TensorDataset(tx, ty), batch_size, workers)
    jax_dataset = jax_dataloader.ArrayDataset(x, y)
    return {
        HAND: Epochs(lambda: map(read, index_batches(n, batch_size))),
        **{name: finished(loader) for name, loader in plain.items()},
        "torch BatchSampler": data.DataLoader(Samples(n, read), None, sampler=batch_sampler),
        "jax-dataloader": finished(jax_dataloader.DataLoader(jax_dataset, "jax", batch_size, True)),
        "tensordict": data.DataLoader(
            table, batch_size, True, collate_fn=lambda rows: finish((rows["x"], rows["y"]))
        ),
        **mlx_loaders(x, y, batch_size, prepare),
        "Grain": grain_loader(Samples(n, lambda i: (x[i], y[i])), batch_size, finish),
        "SPDL": spdl_loader(n, batch_size, read),
    }
