import pytest
from torch.utils.data import DataLoader

from stepscope.options import REGISTRY, OptionsScope, bind


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_spawned_worker_keeps_the_options_of_its_bound_init_function():
    with OptionsScope(amp=0.3):
        start = bind(abs, keep=True)
    loader = DataLoader(
        ["amp"],
        batch_size=None,
        collate_fn=REGISTRY.get,
        num_workers=1,
        worker_init_fn=start,
        multiprocessing_context="spawn",
    )
    assert list(loader) == [0.3]
