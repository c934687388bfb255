"""Steps and phases of real loops, under `monitor()`. Sleeps give each phase a known least time."""

import sys
import threading
import time

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from stepscope.core import read
from stepscope.runs import monitor
from stepscope.runs._capture import boundaries, boundaries_twin
from stepscope.runs._load.run import load

pytestmark = pytest.mark.filterwarnings("ignore")

PAUSE = 0.01


class Slow(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        time.sleep(PAUSE)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(PAUSE)
        return gradient


class Model(nn.Linear):
    def __init__(self):
        super().__init__(4, 1)

    def forward(self, x, labels=None):
        loss = Slow.apply(super().forward(x)).square().mean()
        return loss if labels is None else {"loss": loss}


class Optimizer(torch.optim.SGD):
    def step(self, closure=None):
        time.sleep(PAUSE)
        return super().step(closure)


def collate(samples):
    time.sleep(PAUSE)
    return torch.utils.data.default_collate(samples)


def loader(batches=6, **options):
    return DataLoader(torch.ones(batches, 4), collate_fn=collate, **options)


@pytest.fixture(autouse=True, params=["native", "twin"])
def _each_implementation_of_the_hooks(request, monkeypatch):
    if request.param == "twin":
        monkeypatch.setattr(boundaries, "backend", boundaries_twin)
        for name in ("append", "attach", "begin_update", "emit", "end_update", "span"):
            monkeypatch.setattr(boundaries, name, getattr(boundaries_twin, name))


@pytest.fixture
def watch(shell):
    """Runs `train` and checks its steps, and the least that each phase took in one of them."""

    def run(train, steps, **pauses):
        with monitor(shell.folder / "out"):
            train()
        report = shell.report()
        assert (report["status"], report["steps"]) == ("finished", steps)
        measured = load(read(shell.folder / "out")).ranks[0].steps.phases[1:]
        for column, name in enumerate(report["phases"]):
            if name in pauses:
                least = measured[:, column].min()
                assert pauses[name] * PAUSE <= least < (pauses[name] + 0.9) * PAUSE, name
        return report

    return run


def plain(batches, model=None, optimizer=None):
    model = model or Model()
    optimizer = optimizer or Optimizer(model.parameters(), lr=0.01)
    for x in batches:
        model(x).backward()
        optimizer.step()
        optimizer.zero_grad()


def test_a_plain_loop(watch):
    watch(lambda: plain(loader()), 6, data=1, forward=1, backward=1, optimizer=1, other=0)


def test_no_loader(watch):
    report = watch(lambda: plain(torch.ones(6, 4)), 6, forward=1, backward=1, optimizer=1)
    assert report["phases"]["data"] is None


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_over_two_epochs_with_validation(watch, persistent):
    def train():
        model = Model()
        optimizer = Optimizer(model.parameters(), lr=0.01)
        batches = loader(num_workers=1, persistent_workers=persistent)
        for _ in range(2):
            plain(batches, model, optimizer)
            for x in batches:
                model(x)

    report = watch(train, 12, data=0, forward=1, backward=1)
    assert report["outside_steps_s"]["validation"] > 12 * PAUSE


def test_gradient_accumulation_is_one_step_an_update(watch):
    def train():
        model = Model()
        optimizer = Optimizer(model.parameters(), lr=0.01)
        for index, x in enumerate(loader(12), 1):
            model(x).backward()
            if index % 2 == 0:
                optimizer.step()

    watch(train, 6, data=2, forward=2, backward=2, optimizer=1)


def test_two_optimizers_make_one_step(watch):
    def train():
        pairs = [(model := Model(), Optimizer(model.parameters(), lr=0.01)) for _ in range(2)]
        for x in loader():
            for model, optimizer in pairs:
                plain([x], model, optimizer)

    watch(train, 6, data=1, forward=2, backward=2, optimizer=2)


def test_steps_that_a_scaler_skips_still_count(watch):
    def train():
        model, scaler = Model(), torch.amp.GradScaler("cpu")
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for index, x in enumerate(loader()):
            scaler.scale(model(x)).backward()
            model.bias.grad.fill_(torch.inf if index % 2 else 0)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        assert scaler.get_scale() == 2**13

    watch(train, 6, data=1, forward=1, backward=1)


def test_a_closure_that_raises_loses_only_its_own_step(watch):
    def train():
        model = Model()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for index, x in enumerate(loader()):
            try:
                optimizer.step(lambda x=x, index=index: model(x).backward() or 1 / (index - 2))
            except ZeroDivisionError:
                continue

    watch(train, 5, data=1, forward=1, backward=1)


def test_updates_in_gradient_hooks_end_the_step_with_the_backward_pass(watch):
    def train():
        model = Model()
        optimizers = {each: torch.optim.SGD([each], lr=0.01) for each in model.parameters()}
        for weight in optimizers:
            weight.register_post_accumulate_grad_hook(lambda each: optimizers[each].step())
        for x in loader():
            model(x).backward()

    watch(train, 6, data=1, forward=1, backward=1, optimizer=0)


def test_an_optimizer_that_wraps_another_makes_one_update(watch):
    class Wrapping(torch.optim.SGD):
        def step(self):
            inner.step()
            inner.step()

    model = Model()
    inner = Optimizer(model.parameters(), lr=0.01)
    watch(lambda: plain(loader(), model, Wrapping(model.parameters())), 6, optimizer=2)


def test_training_on_another_thread(watch):
    def train():
        thread = threading.Thread(target=plain, args=[loader()])
        thread.start()
        thread.join()

    watch(train, 6, data=1, forward=1, backward=1)


def test_validation_without_a_loader(watch):
    def train():
        model = Model()
        optimizer = Optimizer(model.parameters(), lr=0.01)
        for _ in range(3):
            plain(torch.ones(2, 4), model, optimizer)
            model.eval()
            time.sleep(0.1)
            model.train()

    assert watch(train, 6, forward=1)["outside_steps_s"]["validation"] >= 0.3


def test_ignite(watch):
    from ignite.engine import Engine, Events

    def train():
        model = Model()
        optimizer = Optimizer(model.parameters(), lr=0.01)
        trainer = Engine(lambda _, x: plain([x], model, optimizer))
        evaluator = Engine(lambda _, x: model(x))
        trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: evaluator.run(loader(3)))
        trainer.run(loader(), max_epochs=2)

    report = watch(train, 12, data=1, forward=1, backward=1, optimizer=1)
    assert report["outside_steps_s"]["validation"] > 10 * PAUSE


def test_lightning_with_accumulation_validation_and_checkpoints(watch, tmp_path):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, x):
            return self.model(x)

        def validation_step(self, x):
            return self.model(x)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        accumulate_grad_batches=2,
        default_root_dir=tmp_path,
        **quiet,
    )
    report = watch(
        lambda: trainer.fit(Module(), loader(), loader(3)), 6, data=2, forward=2, backward=2
    )
    assert report["outside_steps_s"]["validation"] > 12 * PAUSE
    assert report["outside_steps_s"]["checkpoint"] > 0


def test_hugging_face_trainer_with_accumulation_validation_and_checkpoints(watch, tmp_path):
    from transformers import Trainer, TrainingArguments

    rows = [{"x": torch.ones(4), "labels": 0}] * 8
    arguments = TrainingArguments(
        tmp_path / "model",
        per_device_train_batch_size=1,
        per_device_eval_batch_size=2,
        gradient_accumulation_steps=2,
        num_train_epochs=2,
        eval_strategy="steps",
        eval_steps=3,
        save_steps=4,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
    )
    trainer = Trainer(Model(), arguments, collate, rows, rows)
    report = watch(trainer.train, 8, forward=2, backward=2)
    assert 0.15 < report["phases"]["data"] < 0.5
    assert report["outside_steps_s"]["validation"] > 14 * PAUSE
    assert report["outside_steps_s"]["checkpoint"] > 0


def test_a_hugging_face_models_evaluation_of_one_batch_is_validation(watch, tmp_path):
    from transformers import PretrainedConfig, PreTrainedModel, Trainer, TrainingArguments

    class Pretrained(PreTrainedModel):
        def __init__(self):
            super().__init__(PretrainedConfig())
            self.inner = Model()

        def forward(self, x, labels):
            time.sleep(0 if self.training else 0.5)
            return self.inner(x, labels)

    rows = [{"x": torch.ones(4), "labels": 0}] * 8
    options = {"use_cpu": True, "disable_tqdm": True, "report_to": [], "save_strategy": "no"}
    arguments = TrainingArguments(
        tmp_path / "model", max_steps=5, eval_strategy="steps", eval_steps=3, **options
    )
    watch(Trainer(Pretrained(), arguments, train_dataset=rows, eval_dataset=rows).train, 5)
    outside = load(read(tmp_path / "out")).ranks[0].outside
    assert outside["validation"][outside["step"] == 4].item() > 0.5


def test_monitor_undoes_its_hooks(shell, tmp_path):
    def hooked():
        optimizers = torch.optim.Optimizer.__init__.__globals__
        return (
            torch.autograd.backward,
            torch.save,
            dict(vars(DataLoader)),
            dict(vars(nn.Module)),
            dict(vars(torch.amp.GradScaler)),
            dict(optimizers["_global_optimizer_pre_hooks"]),
            torch.utils.data.dataloader._BaseDataLoaderIter.__next__,
            len(sys._current_frames()) <= threads,
            threading.excepthook,
        )

    threads = len(sys._current_frames())
    before = hooked()
    with pytest.raises(ZeroDivisionError), monitor(tmp_path / "out"):  # noqa: PT012
        plain(loader(2))
        Model().eval()
        assert torch.autograd.backward is not before[0]
        _ = 1 / 0
    shell.wait_for(lambda: hooked() == before)


def test_torchscript_still_knows_the_wrapped_functions(tmp_path):
    def work(x: torch.Tensor, path: str):
        torch.autograd.backward([x.sum()])
        torch.save(x, path)

    with monitor(tmp_path / "out"):
        assert "aten::backward" in str(torch.jit.script(work).graph)


def test_an_optimizer_need_not_be_hashable(watch):
    class Unhashable(Optimizer):
        __hash__ = None

    model = Model()
    watch(lambda: plain(loader(), model, Unhashable(model.parameters(), lr=0.01)), 6, data=1)
