import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def products():
    """A context manager that lists (rows, depth, columns) and the type of each real product."""

    class Products(TorchDispatchMode):
        def __init__(self):
            super().__init__()
            self.sizes, self.dtypes = [], set()

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.overloadpacket.__name__ in ("mm", "addmm", "bmm"):
                a, b = args[-2:]
                self.sizes.append((*a.shape[-2:], b.shape[-1]))
                self.dtypes.add(a.dtype)
            return function(*args, **(kwargs or {}))

    return Products


@pytest.fixture(scope="session")
def peak_bytes():
    """A function that gives the most bytes that a call held in tensors at once."""

    def measure(call):
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            call()
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        return max(itertools.accumulate(event.nbytes() for event in events))

    return measure


@pytest.fixture(scope="session")
def outcome():
    """A function that gives an output and its gradients, for an upstream gradient that varies."""

    def differentiate(output, *inputs):
        upstream = torch.arange(output.numel()).cos().view(output.shape).to(output.dtype)
        wanted = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
        return output.detach(), *torch.autograd.grad(output, wanted, upstream)

    return differentiate
