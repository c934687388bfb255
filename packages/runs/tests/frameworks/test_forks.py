"""A forked child must not free the device objects that it inherits: with CUDA, that aborts it."""

import pytest

PRELUDE = """
import gc, os, sys, torch
from stepscope.runs import monitor
from stepscope.runs._capture.adapters.torch import tensors

class Event:
    made = 0
    def __init__(self, enable_timing):
        self.pid, Event.made = os.getpid(), Event.made + 1
    def record(self, stream):
        pass
    def query(self):
        return True
    def elapsed_time(self, later):
        return 1.0
    def __del__(self, getpid=os.getpid, abort=os.abort):
        if getpid() != self.pid:
            abort()

torch.cuda.Event = Event
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda.current_stream = torch.cuda.memory_allocated = lambda device: 0
tensors.device_of, tensors.plain_scalar = lambda _: "cuda:0", lambda _: None
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters())

def train(workers):
    for x in torch.utils.data.DataLoader(torch.ones(4, 4), num_workers=workers):
        model(x).sum().backward()
        optimizer.step()

def fork_and_exit():
    if os.fork() == 0:
        gc.collect()
        sys.exit()
    assert os.wait()[1] == 0
"""


@pytest.mark.parametrize(
    "body",
    [
        "with monitor(): train(1); train(1); fork_and_exit()",
        "gc.disable()\nwith monitor(): train(0)\nfork_and_exit()",
    ],
    ids=["while watching", "afterwards"],
)
def test_a_child_leaves_the_parents_device_events_alone(shell, body):
    done = shell.python(shell.script(f"{PRELUDE}\n{body}\nprint(Event.made > 0)"))
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")
