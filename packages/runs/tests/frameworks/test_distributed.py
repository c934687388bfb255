"""Real torchrun and gloo, on loopback."""

import signal
import socket
import sys

import pytest

from stepscope.core import read
from stepscope.runs._load.run import load
from stepscope.runs._schema.notes import Setup

TORCHRUN = ["--", sys.executable, "-m", "torch.distributed.run"]
TWO_RANKS = [*TORCHRUN, "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.mark.parametrize(
    ("words", "rank", "phase"),
    [
        ("slow-data", 1, "data"),
        ("rotating", None, "data"),
        ("slow-forward fsdp", 1, "forward"),
        pytest.param("intermittent", 1, "data", marks=pytest.mark.full),
        pytest.param("slow-forward", 1, "forward", marks=pytest.mark.full),
        pytest.param("slow-data fsdp", 1, "data", marks=pytest.mark.full),
        ("slow-logging async", 1, "other"),
    ],
)
def test_the_guilty_rank_is_named_and_not_the_one_that_waits(shell, planted, words, rank, phase):
    shell("run", "--out", "out", *TWO_RANKS, "planted.py", *words.split())
    report = shell.report()
    (first,) = report["findings"]
    assert (first["kind"], first["rank"], first["evidence"]["phase"]) == ("straggler", rank, phase)
    assert first["location"] == planted[words.split()[0]]
    assert [(each["rank"], each["steps"]) for each in report["ranks"]] == [(0, 60), (1, 60)]
    assert load(read(shell.folder / "out")).ranks[0].latest(Setup).sharded is ("fsdp" in words)


def test_one_ranks_validation_and_checkpoints_are_no_finding(shell, planted):
    shell("run", "--out", "out", *TWO_RANKS, "planted.py", "none", "chores")
    report = shell.report()
    assert (report["status"], report["findings"]) == ("finished", [])
    run = load(read(shell.folder / "out"))
    assert run.eval_or_save_steps.tolist() == [21, 41, 61]
    assert run.steady(run.ranks[1]).seconds.max() < 1.4 < run.ranks[1].steps.seconds.max() + 0.1


def test_a_hang_names_the_rank_that_the_other_waits_for(shell, planted):
    process = shell.start(
        "run", "--out", "out", "--hang-after", "6", *TWO_RANKS, "planted.py", "hang"
    )
    said = " ".join(shell.read_until(process.stderr, "step 31, forward, waiting").split())
    assert f"(other) at {planted['hang']}. Rank 0 is waiting for it." in said
    process.send_signal(signal.SIGINT)
    process.communicate()
    report = shell.report()
    (finding,) = report["findings"]
    assert (finding["kind"], finding["rank"], finding["location"]) == ("hang", 1, planted["hang"])
    assert report["status"] == "interrupted"


def test_a_collective_that_times_out_blames_the_rank_that_never_came(shell, planted):
    shell("run", "--out", "out", *TWO_RANKS, "planted.py", "hang", "impatient")
    first = shell.report()["findings"][0]
    assert (first["kind"], first["rank"], first["location"]) == ("hang", 1, planted["hang"])


@pytest.mark.parametrize(
    ("fault", "status"), [("raise", "failed"), ("kill", "killed"), ("early-exit", "failed")]
)
def test_the_rank_that_died_first_is_named(shell, planted, fault, status):
    done = shell("run", "--out", "out", *TWO_RANKS, "planted.py", fault)
    report = shell.report()
    (finding,) = report["findings"]
    assert (done.returncode, report["status"]) == (1, status)
    assert (finding["kind"], finding["rank"], finding["step"]) == ("crash", 1, 31)
    assert finding["location"] == planted.get(fault)
    assert finding["evidence"].get("signal") == ("SIGKILL" if fault == "kill" else None)


def test_an_elastic_restart_is_a_new_attempt(shell, planted):
    # With a shared store, gloo may read the last attempt's addresses and fail to connect.
    shell.env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    shell("run", "--out", "out", *TWO_RANKS, "--max-restarts", "1", "planted.py", "raise")
    report = shell.report()
    assert (report["status"], report["attempt"], len(report["ranks"])) == ("finished", 2, 2)
    assert (report["steps"], report["findings"]) == (60, [])
    assert "earlier one raised ValueError" in " ".join(report["notes"])


@pytest.mark.parametrize("directories", [("out", "out"), ("a", "b")])
def test_two_nodes_may_share_a_directory_or_not(shell, planted, directories):
    job = [*TORCHRUN, "--nnodes", "2", "--master-addr", "127.0.0.1", "--master-port", free_port()]
    commands = [
        ["run", "--out", out, *job, "--node-rank", str(node), "planted.py", "intermittent"]
        for node, out in enumerate(directories)
    ]
    said = [node.communicate()[1] for node in [shell.start(*command) for command in commands]]
    report = shell.report(*directories)
    assert (report["status"], len(report["ranks"])) == ("finished", 2)
    assert (report["findings"][0]["kind"], report["findings"][0]["rank"]) == ("straggler", 1)
    assert ("on 2 ranks" in said[0]) is (directories[0] == directories[1])
    assert "already holds a recording" in shell(*commands[1]).stderr


def test_ranks_that_a_script_spawns_itself_are_found(shell):
    script = shell.script(f"""
        import torch
        def train(rank):
            torch.distributed.init_process_group(
                "gloo", "tcp://127.0.0.1:{free_port()}", rank=rank, world_size=2)
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
            optimizer = torch.optim.SGD(model.parameters())
            for step in range(9):
                model(torch.ones(2)).sum().backward()
                optimizer.step()
                assert (rank, step) != (1, 4), "planted"
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
    """)
    shell("run", "--out", "out", script)
    report = shell.report()
    (finding,) = report["findings"]
    assert [rank["rank"] for rank in report["ranks"]] == [0, 1]
    assert (finding["kind"], finding["rank"], finding["location"]) == ("crash", 1, "train.py:10")


@pytest.mark.full
def test_accelerate_launch_is_watched(shell, planted):
    launch = ["--", sys.executable, "-m", "accelerate.commands.launch", "--cpu"]
    shell("run", "--out", "out", *launch, "planted.py", "slow-data")
    report = shell.report()
    assert (report["steps"], report["findings"][0]["location"]) == (60, planted["slow-data"])
