import copy
import re

import pytest
import torch
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments
from transformers import ProgressCallback as DefaultBar

from stepscope.progress import _ticker
from stepscope.progress.transformers import ProgressCallback

pytestmark = pytest.mark.usefixtures("one_clock")


class Model(torch.nn.Module):
    """Takes a second a batch, in training and in evaluation."""

    def __init__(self, clock):
        super().__init__()
        self.weight, self.clock = torch.nn.Parameter(torch.ones(())), clock

    def forward(self, labels):
        self.clock.advance(1)
        return {"loss": self.weight * 0 + 0.25}


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(rows(1000))


class AtStep(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            self.action()


def rows(count):
    return [{"labels": 1.0}] * count


@pytest.fixture
def trainer(out, clock, tmp_path):
    def make(*others, data=None, ours=True, **options):
        defaults = {"save_strategy": "no", "report_to": [], "use_cpu": True, "num_train_epochs": 4}
        sizes = {"per_device_train_batch_size": 1, "per_device_eval_batch_size": 1}
        return Trainer(
            Model(clock),
            TrainingArguments(str(tmp_path), **defaults | sizes | options),
            train_dataset=rows(10) if data is None else data,
            eval_dataset=rows(5),
            callbacks=[*[ProgressCallback(**out.every_frame)] * ours, *others],
        )

    return make


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("disable_tqdm", [False, True])
def test_it_replaces_the_default_bar_and_prints_the_logs(trainer, out, capsys, late, disable_tqdm):
    options = {"logging_steps": 10, "eval_strategy": "epoch", "disable_tqdm": disable_tqdm}
    made = trainer(num_train_epochs=2, ours=not late, **options)
    if late:
        made.add_callback(ProgressCallback(**out.every_frame))
    made.train()
    assert not {DefaultBar, PrinterCallback} & {*map(type, made.callback_handler.callbacks)}
    assert "20/20" not in "".join(capsys.readouterr())
    assert sum(frame.startswith("{'loss': '0.25'") for frame in out.frames) == 2
    assert any(re.match(r"Evaluation: 100%.* 5/5 ", frame) for frame in out.frames)
    last = r"Epoch 2/2: 100%.* 10/10 .*step=20, loss=0.25, eval_loss=0.25]"
    assert re.fullmatch(last, out.frames[-1])


@pytest.mark.parametrize(
    ("options", "step"),
    [
        ({}, 5),
        ({"eval_strategy": "epoch"}, 25),
        ({"eval_strategy": "steps", "eval_steps": 5}, 22),
        ({"gradient_accumulation_steps": 3}, 9),
        ({"max_steps": 35}, 22),
        ({"num_train_epochs": 2.5}, 5),
        ({"data": Stream(), "max_steps": 30}, 10),
    ],
)
def test_the_forecast_is_for_the_whole_run(trainer, out, clock, options, step):
    forecasts = []
    trainer(AtStep(step, lambda: forecasts.append(clock.now + out.run_left())), **options).train()
    assert forecasts == [pytest.approx(clock.now, abs=1)]


def test_a_run_that_resumes_goes_on_from_there(trainer, out, tmp_path):
    trainer(ours=False, max_steps=13, save_strategy="steps", disable_tqdm=True).train()
    forecasts = []
    again = trainer(AtStep(18, lambda: forecasts.append(out.run_left())))
    again.train(resume_from_checkpoint=str(tmp_path / "checkpoint-13"))
    assert re.match(r"Epoch 2/4:  30%.* 3/10 ", out.frames[0])
    assert forecasts == [22]


@pytest.mark.parametrize("method", ["evaluate", "predict"])
def test_an_evaluation_by_itself_has_a_bar_that_stays(trainer, out, method):
    getattr(trainer(), method)(rows(3))
    assert re.match(r"Evaluation: 100%.* 3/3 ", out.frames[-1])
    assert out.getvalue().endswith("\n")


def test_the_bar_outlasts_a_long_step_and_closes_after_an_exception(trainer, out, clock):
    with pytest.raises(ZeroDivisionError):
        trainer(AtStep(2, lambda: clock.idle(5)), AtStep(3, lambda: 1 / 0)).train()
    assert not out.getvalue().endswith("\n")
    clock.idle(1)
    assert not _ticker._open
    assert re.fullmatch(r"Epoch 1/4:  30%.*]", out.frames[-1])


def test_a_failed_trial_does_not_enter_the_next_ones_forecast(trainer, out):
    with pytest.raises(ZeroDivisionError):
        trainer(AtStep(3, lambda: 1 / 0)).train()
    forecasts = []
    trainer(AtStep(5, lambda: forecasts.append(out.run_left()))).train()
    assert forecasts == [35]


def test_it_can_be_copied_while_it_draws(trainer):
    progress, copies = ProgressCallback(), []
    trainer(progress, AtStep(1, lambda: copies.append(copy.deepcopy(progress))), ours=False).train()
    assert copies[0]._training.steps is None
