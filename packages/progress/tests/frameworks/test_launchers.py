"""Under a real torchrun, and in a real Jupyter kernel."""

import socket

import pytest
from jupyter_client.manager import start_new_kernel


def test_under_torchrun_only_rank_0_draws_unless_asked(terminal):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    code = """
        import torch.distributed as dist
        from ignite.engine import Engine
        dist.init_process_group("gloo")
        engine = Engine(lambda engine, batch: dist.barrier() or dist.get_rank())
        ProgressBar(True, desc="fit").attach(engine, output_transform=lambda x: {"rank": x})
        engine.run(range(5))
        for _ in bar(range(3), desc=f"quiet {dist.get_rank()}"):
            dist.barrier()
        dist.barrier()
        for _ in bar(range(3), desc="asked", all_ranks=True):
            dist.barrier()
        dist.destroy_process_group()
    """
    shell = terminal(
        code,
        launcher=[*launcher, f"--master-port={port}"],
        OMP_NUM_THREADS="1",
        GLOO_SOCKET_IFNAME="lo",
    )
    bars = [line for line in shell.finish() if "%|" in line]
    assert sorted(line.split("|")[0] for line in bars) == [
        "[rank 0] asked: 100%",
        "[rank 1] asked: 100%",
        "fit: [5/5] 100%",
        "quiet 0: 100%",
    ]
    assert "rank=0" in bars[0]


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs code in a kernel. Gives each displayed bar's three widgets, and the printed text."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        manager, client = start_new_kernel(startup_timeout=120)

    def run(code):
        models, shown, printed = {}, [], []

        def receive(message):
            content = message["content"]
            if message["msg_type"] in ("comm_open", "comm_msg"):
                models.setdefault(content["comm_id"], {}).update(content["data"].get("state", {}))
            elif message["msg_type"] == "display_data":
                shown.append(content["data"]["application/vnd.jupyter.widget-view+json"])
            elif message["msg_type"] == "stream":
                printed.append(content["text"])

        reply = client.execute_interactive(code, output_hook=receive, timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]
        boxes = [models[view["model_id"]]["children"] for view in shown]
        bars = [[models[child.removeprefix("IPY_MODEL_")] for child in box] for box in boxes]
        return bars, "".join(printed)

    run("from stepscope.progress import ProgressBar, bar")
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def text(widget):
    return widget["value"].replace("\u2007", " ")


def test_an_engine_gets_a_widget_for_each_epoch(cell):
    bars, printed = cell("""
from ignite.engine import Engine, Events
engine = Engine(lambda engine, batch: batch)
ProgressBar(persist=True).attach(engine, output_transform=lambda x: {"loss": x})
engine.add_event_handler(Events.ITERATION_COMPLETED(once=7), engine.terminate)
engine.run(range(5), max_epochs=2);
""")
    assert [
        (text(left), gauge["value"], gauge["max"], gauge["bar_style"]) for left, gauge, _ in bars
    ] == [
        ("Epoch [1/2]: [5/5] 100%", 5, 5, "success"),
        ("Epoch [2/2]: [2/5]  40%", 2, 5, "danger"),
    ]
    assert text(bars[0][2]).startswith(", loss=4 [")
    assert printed == ""


def test_markup_in_a_widget_stays_text(cell):
    ((left, _, right),), _ = cell("for _ in (b := bar('ab', desc='<b>')): b.set(x='<i>')")
    assert text(left) == "&lt;b&gt;: 100%"
    assert "x=&lt;i&gt;" in text(right)


def test_a_notebook_can_have_lines(cell):
    bars, printed = cell("for _ in bar('ab', mode='lines'): pass")
    assert bars == []
    assert printed.startswith("100%|##########| 2/2 [")


def test_the_drop_in_is_tqdms_widget(cell):
    code = """
layout = "{{l_bar}}{{bar}}{{postfix}}"
for _ in (b := {0}.tqdm("abc", desc="<b>", colour="green", bar_format=layout)):
    b.set_postfix(x=1)
for _ in {0}.trange(5, leave=False, bar_format="{{n}}"): pass
for _ in {0}.tqdm(iter("abc"), bar_format="{{n}}"): break
"""
    cell("import tqdm.auto, stepscope.progress")
    ours, theirs = (cell(code.format(name)) for name in ("stepscope.progress", "tqdm.auto"))
    seen = [
        [[(widget["value"], widget.get("bar_style")) for widget in bar] for bar in bars]
        for bars, _ in (ours, theirs)
    ]
    assert len(seen[0]) == 3
    assert (seen[0], ours[1]) == (seen[1], "")


def test_the_drop_ins_widget_has_the_notes_and_can_be_lines(cell):
    bars, printed = cell("""
import time
from stepscope.progress import tqdm
for _ in tqdm((time.sleep(0.03) for _ in range(6)), total=6): pass
for _ in tqdm("ab", mode="lines"): pass
""")
    ((_, _, right),) = bars
    assert "data wait" in text(right)
    assert printed.startswith("100%|██████████| 2/2 [")
