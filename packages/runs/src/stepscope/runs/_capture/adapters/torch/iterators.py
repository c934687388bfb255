"""Looking at a DataLoader's iterator."""

from stepscope.runs._schema.notes import Loader


def describe_iterator(iterator: object) -> Loader:
    workers = [worker.pid for worker in getattr(iterator, "_workers", ())]
    return Loader(workers, getattr(iterator, "_persistent_workers", False))
