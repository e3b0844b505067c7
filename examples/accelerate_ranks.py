"""Accelerate with our loader: gradient accumulation, checkpoints, and predictions in order.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/accelerate_ranks.py
"""

import gc

import numpy as np
import torch
import torch.distributed.nn  # imported after the group is made, it would hold the group for ever
from accelerate import Accelerator, PartialState

import grxdata


def make_loader(x, y, batch_size, shuffle):
    # pad_last fills the last step with repeats, as Accelerate does to torch's loader.
    options = {"seed": 0, "backend": "torch", "shard": "auto", "pad_last": True}
    return grxdata.DataLoader((x, y, np.arange(len(x))), batch_size, shuffle, **options)


def train_epoch(accelerator, model, optimizer, loader, after_step=lambda: None):
    # accelerator.accumulate() cannot see where our epoch ends, so the loop counts for itself.
    for step, ((x, y, _), _) in enumerate(loader, 1):
        x, y = x.to(accelerator.device), y.to(accelerator.device)
        accelerator.backward(torch.nn.functional.mse_loss(model(x), y))
        last = loader.state_dict()["position"] == 0  # true after a resume too, unlike step == len
        if last or step % accelerator.gradient_accumulation_steps == 0:
            optimizer.step()
            optimizer.zero_grad()
            after_step()  # the place for accelerator.save_state(folder)


@torch.no_grad()
def predict(accelerator, model, loader):
    predictions = torch.empty(len(loader.dataset), 1, device=accelerator.device)
    for (x, _, numbers), _ in loader:
        x, numbers = x.to(accelerator.device), numbers.to(accelerator.device)
        outputs, numbers = accelerator.gather_for_metrics((model(x), numbers))
        predictions[numbers] = outputs  # in order, and a repeat lands on its original
    return predictions


def main():
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
    x = np.random.default_rng(0).normal(size=(203, 3)).astype("float32")
    y = x.sum(1, keepdims=True)
    model = torch.nn.Linear(3, 1)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.2))
    loader = make_loader(x, y, 4, shuffle=True)
    accelerator.register_for_checkpointing(loader)
    for _ in range(loader.state_dict()["epoch"], 3):
        train_epoch(accelerator, model, optimizer, loader)
    predictions = predict(accelerator, model, make_loader(x, y, 4, shuffle=False))
    accelerator.print(f"largest error {np.abs(predictions.numpy() - y).max():.4f}")


if __name__ == "__main__":
    main()
    gc.collect()  # while the model holds the group, gloo's threads run on and can abort the exit
    PartialState().destroy_process_group()
