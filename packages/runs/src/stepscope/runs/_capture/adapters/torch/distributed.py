"""Asking torch how the model is spread over the ranks."""

import sys


def is_sharded() -> bool:
    """Whether FSDP or DeepSpeed may make ranks wait for each other in the forward pass."""
    registry = sys.modules.get("torch.distributed._composable_state")
    names = [type(each).__name__ for each in getattr(registry, "_module_state_mapping", ())]
    return "deepspeed" in sys.modules or any(
        "FSDP" in name or name == "FullyShardedDataParallel" for name in names
    )
