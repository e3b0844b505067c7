"""Batches of real text that hold up to 2,048 tokens each, padding included.

The text is Python's own help. The first run downloads BERT's tokenizer.

python examples/token_budget.py
"""

from collections.abc import Sequence
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

import grxdata

BUDGET = 2048


class TokenBudget(Sequence):
    """Lists of samples of like length. As a `Sequence` with `set_epoch`, it shards and resumes."""

    def __init__(self, lengths, budget, seed=0):
        self.lengths, self.seed = np.asarray(lengths), seed
        if self.lengths.max() > budget:
            raise ValueError(f"a sample of {self.lengths.max()} tokens is over the budget")
        self.cuts, start = [], 0
        for place, length in enumerate(np.sort(self.lengths)):
            if (place - start + 1) * length > budget:  # the newest sample is the longest
                self.cuts.append(start := place)
        self.set_epoch(0)

    def set_epoch(self, epoch):
        """Samples of equal length trade places, so the number of batches never changes."""
        random = np.random.default_rng([self.seed, epoch])
        by_length = np.lexsort((random.random(len(self.lengths)), self.lengths))
        self.batches = [batch.tolist() for batch in np.split(by_length, self.cuts)]
        random.shuffle(self.batches)

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]


def paragraphs():
    tokenizer = Tokenizer.from_pretrained("google-bert/bert-base-uncased")
    tokenizer.enable_truncation(512)
    texts = [text for topic in topics.values() for text in topic.split("\n\n") if text.strip()]
    return [np.array(encoding.ids) for encoding in tokenizer.encode_batch(texts)]


def make_loader(samples, shard="auto"):
    sampler = TokenBudget(list(map(len, samples)), BUDGET)
    return grxdata.DataLoader(samples, batch_sampler=sampler, collate_fn=grxdata.Pad(), shard=shard)


def main():
    samples = paragraphs()
    tokens, loader = sum(map(len, samples)), make_loader(samples)
    print(f"{len(samples)} paragraphs, {tokens} tokens")

    size = round(len(samples) / len(loader))  # so that both take about as many steps
    plain = grxdata.DataLoader(samples, size, seed=0, collate_fn=grxdata.Pad())
    for name, batches in (f"batch_size={size}", plain), ("token budget", loader):
        padding = sum(batch.size for batch in batches) - tokens
        share = padding / (padding + tokens)
        print(f"{name}: {len(batches)} batches, {padding} padding tokens, {share:.1%} of all")

    # Stop one process after 10 batches, and let three finish its epoch.
    seen, state = list(loader.steps(10)), loader.state_dict()
    for rank in range(3):
        resumed = make_loader(samples, shard=(rank, 3))
        resumed.load_state_dict(state)
        seen += resumed
    rows = sorted(row[row > 0].tolist() for batch in seen for row in batch)
    once = rows == sorted(sample.tolist() for sample in samples)
    print(f"resumed on 3 ranks, each paragraph exactly once: {once}")


if __name__ == "__main__":
    main()
