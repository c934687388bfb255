import pytest
from joblib import Parallel, delayed
from joblib.externals.loky import get_reusable_executor

from stepscope.options import REGISTRY, OptionsScope, bind


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_every_task_of_a_bound_generator_gets_the_options(backend):
    def job():
        from stepscope.options import REGISTRY

        return REGISTRY.get("serial_factor")

    parallel = Parallel(2, batch_size=1, backend=backend)
    try:
        with OptionsScope(serial_factor=7):
            assert parallel(bind(delayed(job)() for _ in range(12))) == [7] * 12
        assert parallel(delayed(job)() for _ in range(4)) == [REGISTRY.get("serial_factor")] * 4
    finally:
        get_reusable_executor().shutdown()
