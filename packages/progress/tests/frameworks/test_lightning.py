import copy
import pickle
import re

import lightning
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

from stepscope.progress.lightning import ProgressBar

# Lightning gives advice on workers and logging, and uses what torch has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class Model(lightning.LightningModule):
    """Takes a second a batch, in training and in evaluation."""

    def __init__(self, clock, at_step=lambda model: None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.clock, self.at_step = clock, at_step

    def training_step(self, batch, index):
        self.at_step(self)
        self.clock.advance(1)
        self.log("loss", float(index), prog_bar=True)
        return self.weight * 2

    def validation_step(self, batch, index, dataloader_idx=0):
        self.clock.advance(1)
        self.log("accuracy", 0.5, prog_bar=True, batch_size=1)

    test_step = validation_step

    def predict_step(self, batch, index, dataloader_idx=0):
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(10))


def loader(length):
    return DataLoader(range(length))


@pytest.fixture
def trainer(out, tmp_path):
    def make(callback=None, **options):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
        callbacks = [callback or ProgressBar(**out.every_frame)]
        return lightning.Trainer(
            accelerator="cpu", default_root_dir=tmp_path, callbacks=callbacks, **quiet | options
        )

    return make


def test_each_epoch_has_a_bar_with_the_metrics_and_the_last_stays(trainer, out, clock):
    trainer(max_epochs=2).fit(Model(clock), loader(4), loader(3))
    heads = list(dict.fromkeys(frame.split(":")[0] for frame in out.frames))
    assert heads == ["Sanity Checking", "Epoch 0/1", "Validation", "Epoch 1/1"]
    assert re.fullmatch(r"Epoch 1/1: 100%.* 4/4 .*, loss=3, accuracy=0.5]", out.frames[-1])
    assert out.getvalue().endswith("]\n")


@pytest.mark.parametrize(
    ("options", "data"),
    [
        ({"max_epochs": 4}, loader(10)),
        ({"max_epochs": 4, "val_check_interval": 5}, loader(10)),
        ({"max_steps": 40}, loader(10)),
        ({"max_steps": 16, "accumulate_grad_batches": 3}, loader(10)),
        ({"max_epochs": 4, "max_steps": 1000}, loader(10)),
        ({"max_epochs": 4}, DataLoader(Stream())),
    ],
)
def test_the_forecast_counts_validation(trainer, out, clock, options, data):
    forecasts = []

    def note(model):
        if model.current_epoch == 2:
            forecasts.append(clock.now + out.run_left())

    trainer(**options).fit(Model(clock, note), data, loader(5))
    assert forecasts == pytest.approx([clock.now] * 10, abs=2)


def test_the_first_epoch_has_a_forecast_and_max_steps_shortens_the_last(trainer, out, clock):
    forecasts = []

    def note(model):
        if model.global_step == 5:
            forecasts.append(out.run_left())

    trainer(max_steps=25, limit_val_batches=0).fit(Model(clock, note), loader(10))
    assert forecasts == [20]
    assert re.match(r"Epoch 2/2: 100%.* 5/5 ", out.frames[-1])


def test_max_time_bounds_the_forecast(trainer, out, clock):
    trainer(max_time={"hours": 1}, max_steps=10**6, limit_val_batches=0).fit(
        Model(clock, lambda model: setattr(model.trainer, "should_stop", model.global_step == 5)),
        loader(10),
    )
    assert 3400 < out.run_left() <= 3600


def test_a_run_that_resumes_in_mid_epoch_goes_on_from_there(trainer, out, clock, tmp_path):
    first = trainer(max_steps=14, limit_val_batches=0)
    first.callbacks.append(
        lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "saved", every_n_train_steps=13)
    )
    first.fit(Model(clock), loader(10))
    out.truncate(0), out.seek(0)
    forecasts = []

    def note(model):
        if model.global_step == 18:
            forecasts.append(out.run_left())

    again = trainer(max_epochs=3, limit_val_batches=0)
    again.fit(Model(clock, note), loader(10), ckpt_path=tmp_path / "saved.ckpt")
    assert re.match(r"Epoch 1/2:  30%.* 3/10 ", out.frames[0])
    assert forecasts == [12]


@pytest.mark.parametrize(
    ("method", "desc"), [("validate", "Validation"), ("test", "Testing"), ("predict", "Predicting")]
)
def test_an_evaluation_by_itself_has_a_bar_that_stays(trainer, out, clock, method, desc):
    getattr(trainer(), method)(Model(clock), [loader(2), loader(3)])
    assert re.match(rf"{desc}: 100%.* 5/5 ", out.frames[-1])
    assert out.getvalue().endswith("\n")


def test_an_exception_closes_the_bar(trainer, out, clock):
    model = Model(clock, lambda model: 1 / (3 - model.global_step))
    with pytest.raises(ZeroDivisionError):
        trainer(max_epochs=2, limit_val_batches=0).fit(model, loader(10))
    assert re.fullmatch(r"Epoch 0/1:  30%.*]", out.frames[-1])


def test_a_file_gets_a_line_an_epoch_and_print_passes_through(trainer, out, clock):
    model = Model(clock, lambda model: model.global_step or model.print("a", "b", sep="-"))
    trainer(ProgressBar(file=out), max_epochs=2, limit_val_batches=0).fit(model, loader(3))
    assert [line[:9] for line in out.getvalue().splitlines()] == ["a-b", "Epoch 0/1", "Epoch 1/1"]


def test_it_can_be_copied_while_it_draws_and_can_be_disabled(trainer, clock, capsys):
    progress = ProgressBar()
    pickle.loads(pickle.dumps(progress))

    def step(model):
        copy.deepcopy(progress._training)
        progress.disable()

    trainer(progress, max_epochs=3, limit_val_batches=0).fit(Model(clock, step), loader(2))
    assert capsys.readouterr().err.count("Epoch ") == 1


def test_an_argument_that_the_trainer_supplies_is_refused():
    with pytest.raises(TypeError, match="no argument 'total': the trainer supplies it"):
        ProgressBar(total=5)


@pytest.mark.full
def test_under_its_other_name_with_two_ranks_one_bar_is_drawn(terminal):
    code = """
        import warnings
        warnings.simplefilter("ignore")
        import pytorch_lightning as pl
        from pytorch_lightning.demos.boring_classes import BoringModel
        from stepscope.progress.lightning import ProgressBar

        if __name__ == "__main__":
            pl.Trainer(
                accelerator="cpu", devices=2, strategy="ddp_spawn", max_epochs=2, logger=False,
                enable_checkpointing=False, callbacks=[ProgressBar()],
            ).fit(BoringModel())
    """
    lines = terminal(code, lines=80, OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo").finish()
    assert [line[:15] for line in lines if "%|" in line] == ["Epoch 1/1: 100%"]
