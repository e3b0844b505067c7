import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from reference import assert_same, order_of

from examples import lightning_resume
from grxdata import ArrayDataset, DataLoader

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:::lightning"),  # its advice on workers, folders and loggers
]
X = np.arange(10, dtype="float32")[:, None] / 10
DATA = ArrayDataset(X, 3 * X + 1, np.arange(10))


class Line(lightning.LightningModule):
    def __init__(self, estimates=False):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.estimates, self.seen, self.errors = estimates, [], []

    def loss(self, batch):
        return ((self.predict_step(batch) - batch[1]) ** 2).mean()

    def training_step(self, batch):
        self.seen += batch[2].tolist()
        return self.loss(batch)

    def validation_step(self, batch):
        self.log("error", self.loss(batch), batch_size=len(batch[0]))

    def on_validation_end(self):
        self.errors.append(self.trainer.callback_metrics.get("error", 0))

    def predict_step(self, batch):
        return batch[0] * self.weight

    def configure_optimizers(self):
        assert not self.estimates or self.trainer.estimated_stepping_batches == 9
        return torch.optim.SGD(self.parameters(), lr=0.1)


def make_trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saving = {"callbacks": list(callbacks), "enable_checkpointing": bool(callbacks)}
    return lightning.Trainer(accelerator="cpu", max_epochs=3, **quiet, **saving, **options)


def ours(shuffle):
    return DataLoader(DATA, 4, shuffle, seed=0, backend="torch", shard="auto")


def test_weights_metrics_and_predictions_equal_those_from_torch_s_loader():
    def run(make):
        model, trainer = Line(), make_trainer()
        trainer.fit(model, make(), held_out := make())
        scores = trainer.validate(model, held_out, verbose=False)[0]["error"]
        return model.seen, model.errors, scores, trainer.predict(model, held_out)

    assert_same(run(lambda: ours(False)), run(lambda: torch.utils.data.DataLoader(DATA, 4)))


@pytest.mark.parametrize("step, done", [(1, 4), (3, 10), (5, 18)], ids=["first", "edge", "second"])
@pytest.mark.parametrize("estimates", [False, True], ids=["bare loader", "estimates, data module"])
def test_a_resume_goes_on_with_the_next_batch(tmp_path, estimates, step, done):
    def run(*callbacks, **options):
        model = Line(estimates)
        data = lightning_resume.Data(ours(True)) if estimates else ours(True)
        if estimates:
            data.val_dataloader = lambda: ours(False)
        make_trainer(*callbacks).fit(model, data, None if estimates else ours(False), **options)
        return model

    straight = run(ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1))
    assert straight.seen == [index for epoch in range(3) for index in order_of(10, epoch, seed=0)]
    resumed = run(ckpt_path=tmp_path / f"step={step}.ckpt")
    assert resumed.seen == straight.seen[done:] and resumed.weight == straight.weight


def test_after_an_estimate_lightning_never_restores_a_bare_loader(tmp_path):
    """The reason for the data module. When Lightning mends this, the docs can drop it."""
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    make_trainer(saver).fit(straight := Line(True), ours(True))
    make_trainer().fit(resumed := Line(True), ours(True), ckpt_path=tmp_path / "step=1.ckpt")
    assert resumed.seen[:4] == straight.seen[:4]


def test_overfitting_one_batch_takes_limit_train_batches():
    with pytest.raises(ValueError, match="needs to subclass `torch"):
        make_trainer(overfit_batches=1).fit(Line(), ours(False))
    native, model = Line(), Line()
    make_trainer(overfit_batches=1).fit(native, torch.utils.data.DataLoader(DATA, 4))
    make_trainer(limit_train_batches=1).fit(model, ours(False))
    assert model.seen == native.seen == [0, 1, 2, 3] * 3 and model.weight == native.weight


def test_the_example(capsys):
    lightning_resume.main()
    assert capsys.readouterr().out.count("same batches as a straight run: True") == 2
