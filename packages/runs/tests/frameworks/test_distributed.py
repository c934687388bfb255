"""Real torchrun and gloo, on loopback."""

import re
import signal
import socket
import sys

import pytest

from stepscope.core import read
from stepscope.runs._load.collectives import groups_of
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
    assert re.search(
        r"Rank 0 entered (broadcast|all_reduce) #\d+ at planted.py:\d+\. Rank 1 n", said
    )
    assert f"it is stuck in step 31 (other) at {planted['hang']}." in said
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
    ("fault", "status"),
    [("raise", "failed"), ("kill", "killed"), ("early-exit", "failed"), ("exit", "failed")],
)
def test_the_rank_that_died_first_is_named(shell, planted, fault, status):
    done = shell("run", "--out", "out", *TWO_RANKS, "planted.py", fault)
    report = shell.report()
    (finding,) = report["findings"]
    assert (done.returncode, report["status"]) == (1, status)
    assert (finding["kind"], finding["rank"], finding["step"]) == ("crash", 1, 31)
    assert finding["location"] == planted.get(fault)
    assert finding["evidence"].get("signal") == ("SIGKILL" if fault == "kill" else None)


def test_a_rank_that_left_the_loop_early_is_named_with_both_collectives(shell, planted):
    words = ["planted.py", "early-exit", "barrier"]
    process = shell.start("run", "--out", "out", "--hang-after", "5", *TWO_RANKS, *words)
    shell.read_until(process.stderr, "never did")
    (finding,) = shell.report()["findings"]
    assert (finding["kind"], finding["rank"], finding["location"]) == (
        "hang",
        1,
        planted["barrier"],
    )
    assert "it left the loop after step 30, and entered barrier #" in finding["summary"]


@pytest.mark.parametrize("buffered", ["0", pytest.param("1", marks=pytest.mark.full)])
def test_a_collective_on_one_rank_alone_is_named_however_gloo_ends_it(shell, planted, buffered):
    """gloo aborts a rank, raises or hangs, by which of the two messages arrives first."""
    shell.env["STEPSCOPE_BUFFERED"] = buffered
    words = [
        "planted.py",
        *("extra-collective" if buffered == "0" else "early-exit barrier").split(),
    ]
    shell("run", "--out", "out", *TWO_RANKS, *words, "impatient")
    first = shell.report()["findings"][0]
    assert (first["kind"], first["rank"]) == ("hang", 1)
    assert first["location"] in (planted["extra-collective"], planted["barrier"])


def test_ddps_unused_parameters_are_named(shell):
    script = shell.script(f"""
        import torch
        torch.distributed.init_process_group(
            "gloo", "tcp://127.0.0.1:{free_port()}", rank=0, world_size=1)
        model = torch.nn.Linear(2, 2)
        model.frozen = torch.nn.Linear(2, 2).requires_grad_(False)
        model.head = torch.nn.Linear(2, 2)
        model = torch.nn.parallel.DistributedDataParallel(model)
        for _ in range(2):
            model(torch.ones(2)).sum().backward()
    """)
    shell("run", "--out", "out", script)
    (finding,) = shell.report()["findings"]
    assert finding["evidence"]["unused_parameters"] == ["head.weight", "head.bias"]
    assert "gave head.weight and head.bias no gradient" in finding["summary"]


def test_every_collective_is_seen_and_keeps_its_result(shell):
    script = shell.script("""
        import torch, torch.distributed as dist
        from torch.distributed import _functional_collectives as functional
        dist.init_process_group("gloo")
        x, rank = torch.ones(2), dist.get_rank()
        dist.all_reduce(x, dist.ReduceOp.SUM, async_op=True).wait()
        dist.broadcast(x, 0)
        dist.reduce(x, 0, dist.ReduceOp.MAX)
        dist.all_gather(parts := [torch.empty(2), torch.empty(2)], x + rank)
        dist.reduce_scatter_single(y := torch.empty(2), torch.cat(parts))
        dist.gather(y, parts if rank == 0 else None)
        dist.scatter(y, parts if rank == 0 else None)
        dist.all_to_all_single(x, y)
        dist.isend(x, 1).wait() if rank == 0 else dist.recv(y, 0)
        dist.monitored_barrier()
        total = torch.compile(lambda x: functional.all_reduce(x, "sum", dist.group.WORLD) + 1,
                              backend="aot_eager", fullgraph=True)(x)
        dist.barrier(dist.new_group([0, 1]))
        rank or print(total.tolist(), y.tolist())
        dist.destroy_process_group()
    """)
    done = shell("run", "--out", "out", *TWO_RANKS, script)
    assert done.stdout == "[9.0, 13.0] [4.0, 4.0]\n", done.stderr
    process = next(each for each in read(shell.folder / "out").processes if each.name == "rank 1")
    world, other = groups_of(process).values()
    names = (
        "all_reduce broadcast reduce all_gather reduce_scatter gather scatter all_to_all barrier"
    )
    assert [each.operation for each in world.entered] == [*names.split(), "all_reduce"]
    assert [each.line.line for each in world.entered[:3]] == [5, 6, 7]
    assert (other.members, [each[:2] for each in other.entered]) == ([0, 1], [(1, "barrier")])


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
