"""Wall time to train one small CNN on augmented Fashion-MNIST, with each way of loading it."""

import time

import torch
from PIL import Image
from torch import nn
from torchvision import transforms

import grxdata as gx
from bench import fashion_mnist
from bench.harness import in_fresh_process, print_table
from bench.peers import Samples

EPOCHS, MEAN, STD = 3, 0.286, 0.353


def with_torchvision(train, test, workers):
    def dataset(split, *steps):  # it reads samples as torchvision's FashionMNIST does
        ending = transforms.ToTensor(), transforms.Normalize(MEAN, STD)
        pipeline, x, y = transforms.Compose([*steps, *ending]), split.images, split.labels
        return Samples(len(x), lambda i: (pipeline(Image.fromarray(x[i])), int(y[i])))

    augmented = dataset(train, transforms.RandomCrop(28, 2), transforms.RandomHorizontalFlip())
    return (
        torch.utils.data.DataLoader(augmented, 128, shuffle=True, num_workers=workers),
        torch.utils.data.DataLoader(dataset(test), 128, num_workers=workers),
    )


def with_grxdata(train, test):
    normalize = gx.Normalize(MEAN, STD)
    steps = [gx.RandomCrop(28, 2), gx.RandomFlip(), normalize]
    return (
        gx.DataLoader(train, 128, seed=0, transform=steps, backend="torch"),
        gx.DataLoader(test, 128, shuffle=False, transform=normalize, backend="torch"),
    )


def train_with(make, *arguments):
    splits = [gx.VisionDataset.from_npz(fashion_mnist.archive(), s) for s in ("train", "test")]
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    start = time.perf_counter()
    train, test = make(*splits, *arguments)
    for _ in range(EPOCHS):
        for images, labels in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    with torch.no_grad():
        correct = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in test)
    return f"{time.perf_counter() - start:.1f}", f"{correct / len(splits[1]):.3f}"


def main():
    ways = {
        "torchvision and torch's DataLoader": (with_torchvision, 0),
        "the same with 2 workers": (with_torchvision, 2),
        "grxdata": (with_grxdata,),
    }
    rows = [(name, *in_fresh_process(train_with, *way)) for name, way in ways.items()]
    print_table([f"{EPOCHS} epochs and one test", "seconds", "test accuracy"], rows)
