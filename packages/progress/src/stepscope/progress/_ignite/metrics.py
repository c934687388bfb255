"""The values that `attach` asks for, read from an engine's state as ignite reads them."""

from collections.abc import Callable
from typing import Any

import torch
from ignite.engine import State

from stepscope.core.plugin import is_from_signal_handler
from stepscope.progress._meter import warn_once
from stepscope.progress._values import Reading, flatten


class Metrics:
    """At each event the owner sets `state`, and `output` if there is a transform. No more."""

    def __init__(
        self,
        names: str | list[str] | None,
        transform: Callable[[Any], Any] | None,
        attributes: list[str] | None,
    ) -> None:
        if not (names is None or isinstance(names, list) or names == "all"):
            raise TypeError(
                f"metric_names should be either a list or equal 'all', got {type(names)} instead."
            )
        if transform is not None and not callable(transform):
            raise TypeError(
                f"output_transform should be a function, got {type(transform)} instead."
            )
        self.state: State | None = None
        self.output: object = None
        self.transform = transform
        self._names, self._attributes = names or [], attributes or []
        self._shown: list[Reading] = []
        self._said: set[str] = set()

    def read(self) -> list[Reading] | None:
        state, output = self.state, self.output
        self.release()
        if state is None:
            return None
        problems: list[str] = []
        readings: dict[str, Any] = {}
        try:
            for name, value in self._gather(state, output, problems).items():
                readings.update(flatten(str(name), value, torch.is_tensor, _refusing(problems)))
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            problems.append(f"The bar cannot read its metrics: {error!r}")
        for problem in problems:
            warn_once(problem, self._said)
        self._shown = list(readings.items())
        return self._shown

    def shown(self) -> list[Reading]:
        return self._shown

    def release(self) -> None:
        self.state = self.output = None

    def _gather(self, state: State, output: object, problems: list[str]) -> dict[Any, Any]:
        values = {}
        for name in state.metrics if self._names == "all" else self._names:
            if name in state.metrics:
                values[name] = state.metrics[name]
            else:
                problems.append(
                    f"Provided metric name '{name}' is missing "
                    f"in engine's state metrics: {list(state.metrics)}"
                )
        if self.transform is not None:
            result = self.transform(output)
            values.update(result if isinstance(result, dict) else {"output": result})
        return values | {name: getattr(state, name, None) for name in self._attributes}


def _refusing(problems: list[str]) -> Callable[[object], None]:
    return lambda value: problems.append(
        f"Logger output_handler can not log metrics value type {type(value)}"
    )
