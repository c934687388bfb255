import pytest

from stepscope.options import _layers, _registry


@pytest.fixture(autouse=True)
def _restore_the_registry():
    tables = (
        _registry._options,
        _layers.process_settings,
        _layers.process_values,
        _layers._process_overrides,
    )
    before = [dict(table) for table in tables]
    yield
    for table, content in zip(tables, before, strict=True):
        table.clear()
        table.update(content)
