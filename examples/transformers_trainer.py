"""transformers' Trainer trains from our loader, and evaluates with torch's over our dataset.

python examples/transformers_trainer.py
"""

import copy
import itertools
import tempfile

import numpy as np
import torch
import transformers

import grxdata


class Trainer(transformers.Trainer):
    def __init__(self, *args, loader, **kwargs):
        super().__init__(*args, train_dataset=loader.dataset, **kwargs)
        self.loader = loader

    def get_train_dataloader(self):
        return self.loader

    def get_resumed_dataloader(self, dataloader, num_batches):
        dataloader.set_epoch(int(self.state.epoch))
        return itertools.islice(dataloader, num_batches, None)


def keyed(collator, samples):
    """Mask by the loader's seed, epoch and position. Give the collator no `seed` of its own.

    Use it as `collate_fn=functools.partial(keyed, DataCollatorForLanguageModeling(tokenizer))`.
    """
    collator = copy.copy(collator)  # threads must not share a generator
    collator.generator = torch.Generator().manual_seed(int(grxdata.rng().integers(2**63)))
    return collator(samples)


def tiny_model():
    """A random BERT. It has no dropout, so runs over the same batches agree exactly."""
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes, **dropout)
    return transformers.BertForSequenceClassification(config)


def sentences(count):
    tokens = np.random.default_rng(count).integers(1, 20, (count, 6))
    return grxdata.ArrayDataset(input_ids=tokens, labels=(tokens[:, 0] > 9).astype("int64"))


def main():
    loader = grxdata.DataLoader(sentences(203), 8, seed=0, backend="torch", shard="auto")
    with tempfile.TemporaryDirectory() as folder:
        options = transformers.TrainingArguments(folder, learning_rate=0.01, use_cpu=True)
        trainer = Trainer(tiny_model(), options, loader=loader)
        trainer.train()
        result = trainer.predict(sentences(51))
    print(f"test accuracy {(result.predictions.argmax(1) == result.label_ids).mean():.4f}")


if __name__ == "__main__":
    main()
