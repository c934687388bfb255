"""With peft, Trainer, accelerate, torch.compile and torchrun."""

import copy
import subprocess
import sys
from pathlib import Path

import accelerate
import pytest
import torch
import transformers
from torch.testing import assert_close

from stepscope.core import StepscopeError
from stepscope.options import OptionsScope
from stepscope.options.nn import save_memory

ADAPTERS = {
    "attention and MLP": {},
    "head": {"targets": ["up_proj", "lm_head"]},
    "DoRA": {"targets": ["up_proj", "lm_head"], "use_dora": True},
    "a copy of the head": {"modules_to_save": ["lm_head"]},
}


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("lora_first", [False, True])
def test_lora(tiny, lora, same_step, batch, adapter, lora_first):
    settings = ADAPTERS[adapter]
    ours, plain = (tiny("gemma2", tie_word_embeddings=False) for _ in range(2))
    saved = None if lora_first else save_memory(ours)
    ours, plain = lora(ours, **settings), lora(plain, **settings)
    saved = saved or save_memory(ours)
    same_step(ours, plain, batch)
    with ours.disable_adapter(), plain.disable_adapter(), torch.no_grad():
        assert_close(ours(**batch)[:2], plain(**batch)[:2])
    ours, plain = (model.merge_and_unload().requires_grad_() for model in (ours, plain))
    same_step(ours, plain, batch)
    saved.undo()
    assert not any("forward" in vars(module) for module in ours.modules())


def test_a_switch_of_adapter_before_backward_or_a_read_is_refused(tiny, lora, batch):
    model = lora(tiny(), ["up_proj", "lm_head"])
    model.add_adapter("other", model.peft_config["default"])
    save_memory(model)
    output = model(**batch)
    model.set_adapter("other")
    with pytest.raises(StepscopeError, match="adapters have changed"):
        output.logits.sum()
    with pytest.raises(StepscopeError, match="adapters have changed"):
        output.loss.backward()


def test_logits_that_dropout_in_the_head_makes_unrepeatable_are_refused(tiny, lora, batch):
    model = lora(tiny(), ["lm_head"], lora_dropout=0.5)
    save_memory(model)
    output = model(**batch)
    output.loss.backward()
    with pytest.raises(StepscopeError, match="dropout"):
        output.logits.sum()


def train(model, folder, **settings):
    rows = torch.randint(3, 101, (16, 9), generator=torch.Generator().manual_seed(0))
    data = [{"input_ids": row, "labels": row.where(row > 30, -100), "id": 0} for row in rows]
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        num_train_epochs=1,
        optim="sgd",
        learning_rate=0.1,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        **settings,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=data,
        eval_dataset=data,
        compute_metrics=lambda result: {"size": float(abs(result.predictions).mean())},
    )
    loss, metrics = trainer.train().training_loss, trainer.evaluate()
    return loss, metrics["eval_loss"], metrics["eval_size"], model.state_dict()


@pytest.fixture
def _fresh_accelerate(monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # TrainingArguments may set it.
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.usefixtures("_fresh_accelerate")
@pytest.mark.parametrize(
    ("settings", "error", "deferred"),
    [
        ({}, 1e-5, True),
        ({"bf16": True}, 1e-2, True),
        ({"label_smoothing_factor": 0.1}, 1e-5, False),
    ],
)
def test_trainer_trains_and_evaluates_alike(pair, is_deferred, tmp_path, settings, error, deferred):
    ours, plain = pair("gemma2")
    seen = set()
    ours.register_forward_hook(lambda model, args, output: seen.add(is_deferred(output.logits)))
    actual, expected = (train(model, tmp_path, **settings) for model in (ours, plain))
    assert_close(actual, expected, rtol=error, atol=error)
    assert seen == {deferred}


@pytest.mark.usefixtures("_fresh_accelerate")
def test_a_model_that_accelerate_wrapped_can_be_copied_and_unwrapped(pair, same_step, batch):
    accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=True)
    ours, plain = (accelerator.prepare(model) for model in pair())
    twin = copy.deepcopy(ours)
    ours.lm_head.weight.data.zero_()
    same_step(twin, plain, batch, error=0.05)
    unwrapped = [accelerator.unwrap_model(each, keep_fp32_wrapper=False) for each in (twin, plain)]
    same_step(*unwrapped, batch)


@pytest.fixture
def _nothing_compiled():
    torch.compiler.reset()


# Raised by torch against itself while it compiles.
compiles = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore:The .grad attr")


@compiles
@pytest.mark.usefixtures("_nothing_compiled")
@pytest.mark.filterwarnings("ignore:To copy construct from a tensor")
@pytest.mark.parametrize(
    ("family", "fullgraph", "backend"),
    [
        ("gemma2", True, "aot_eager"),
        pytest.param("llama", True, "inductor", marks=pytest.mark.full),
        # Its own code breaks the graph between the head and the loss.
        pytest.param("gpt2", False, "aot_eager", marks=pytest.mark.full),
    ],
)
def test_a_compiled_model(pair, same_step, batch, family, fullgraph, backend):
    ours, plain = pair(family, num_hidden_layers=1)
    fast = torch.compile(ours, fullgraph=fullgraph, backend=backend)
    same_step(fast, plain, batch)
    assert_close(torch.tensor(fast(**batch).logits), plain(**batch).logits, rtol=1e-5, atol=1e-5)
    output = fast(**batch)
    ours.lm_head.weight.data *= 1.001
    with pytest.raises(StepscopeError, match="weights or adapters have changed"):
        output.logits.sum()


@compiles
@pytest.mark.full
@pytest.mark.usefixtures("_nothing_compiled")
def test_a_compiled_model_notices_each_change(tiny, lora, same_step, batch):
    ours, plain = tiny(num_hidden_layers=1), tiny(num_hidden_layers=1)
    fast = torch.compile(ours, fullgraph=True, backend="aot_eager")
    same_step(fast, plain, batch, deferred=False)
    with save_memory(fast):
        same_step(fast, plain, batch)
        with OptionsScope(memory_budget=20_000):
            same_step(fast, plain, {name: tensor[:, :7] for name, tensor in batch.items()})
    same_step(fast, plain, batch, deferred=False)
    save_memory(ours)
    ours, plain = lora(ours, ["lm_head"]), lora(plain, ["lm_head"])
    same_step(torch.compile(ours, fullgraph=True, backend="aot_eager"), plain, batch)


@compiles
@pytest.mark.full
@pytest.mark.usefixtures("_nothing_compiled")
@pytest.mark.parametrize("part", ["step", "penalty", "forward"])
def test_compiled_code_reads_the_logits(pair, same_gradients, batch, part):
    ours, plain = pair(num_hidden_layers=1)

    def penalty(logits):
        return logits.logsumexp(-1).square().mean()

    def step(model, penalty=penalty):
        output = model(**batch)
        return output.loss + penalty(output.logits)

    if part == "step":
        torch.compile(step, fullgraph=True, backend="aot_eager")(ours).backward()
    elif part == "penalty":
        step(ours, torch.compile(penalty, backend="aot_eager")).backward()
    else:
        ours.forward = torch.compile(ours.forward, fullgraph=True, backend="aot_eager")
        step(ours).backward()
    step(plain).backward()
    same_gradients(ours, plain)


@pytest.mark.full
@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_two_processes_under_torchrun(wrapper):
    script = Path(__file__).with_name("two_processes.py")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = subprocess.run(
        [*launcher, *address, script, wrapper], capture_output=True, text=True, check=False
    )
    assert result.stdout.count("gradients agree") == 2, result.stderr[-3000:]
