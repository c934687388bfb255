import abc
import asyncio
import dataclasses
import functools
import inspect

import pytest


def names(events):
    return [event.label.name.rpartition("<locals>.")[2] for event in events]


def test_methods_of_one_name_are_told_apart_and_the_bare_decorator_is_not(nvtx, recorded):
    @nvtx.annotate_methods
    class Attention:
        def forward(self):
            return "attended"

    class MLP:
        @nvtx.annotate
        def forward(self): ...

    with recorded() as events:
        assert Attention().forward() == "attended"
        MLP().forward()
    assert [event.label.name for event in events] == [Attention.forward.__qualname__, "forward"]


def test_every_kind_of_method_keeps_its_kind_and_can_be_restored(nvtx, recorded):
    class Base:
        def inherited(self): ...

    class Data(Base):
        class Inner: ...

        def __getitem__(self, index, *, scale=2):
            super().inherited()
            return index * scale

        @staticmethod
        def static(x):
            return x

        @classmethod
        def made(cls):
            return cls()

        @property
        def size(self):
            return 1

        def rows(self):
            yield 1

        async def fetch(self):
            return 2

    def use():
        data = Data.made()
        answers = data[3], data.static(4), data.size, next(iter([*data.rows()]))
        return *answers, asyncio.run(data.fetch())

    before = dict(vars(Data))
    nvtx.annotate_methods(Data)
    nvtx.annotate_methods(Data, color="red", domain="lib")
    assert str(inspect.signature(Data.__getitem__)) == "(self, index, *, scale=2)"
    with recorded() as events:
        assert use() == (6, 4, 1, 1, 2)
    called = ["made", "__getitem__", "static", "rows", "rows", "fetch"]
    assert names(events) == [f"Data.{name}" for name in called]
    assert {event.label.domain for event in events} == {"lib"}
    nvtx.remove_annotations(Data)
    assert dict(vars(Data)) == before


def test_abstract_classes_and_dataclasses_work_as_before(nvtx, recorded):
    @nvtx.annotate_methods
    class Shape(abc.ABC):
        @abc.abstractmethod
        def area(self): ...

    @nvtx.annotate_methods
    @dataclasses.dataclass(frozen=True, slots=True)
    class Point:
        x: int = 1

    with pytest.raises(TypeError, match="abstract"):
        type("Square", (Shape,), {})()
    with recorded() as events:
        assert Point(2).x == 2
    assert names(events) == ["Point.__init__"]


def test_undoing_keeps_a_wrapper_that_came_later(nvtx):
    @nvtx.annotate_methods
    class Job:
        def run(self):
            return 1

    inner = Job.run
    Job.run = functools.wraps(inner)(lambda self: inner(self) + 1)
    nvtx.remove_annotations(Job)
    assert Job().run() == 2


def test_wrong_arguments_are_named_and_change_nothing(nvtx):
    class Job:
        def run(self): ...

    run = Job.run
    with pytest.raises(TypeError, match="takes a class, not an instance of Job"):
        nvtx.annotate_methods(Job())
    with pytest.raises(TypeError, match=r"takes a torch\.nn\.Module, not the class Job"):
        nvtx.annotate_modules(Job)
    with pytest.raises(TypeError, match="or a class, not an instance of int"):
        nvtx.remove_annotations(1)
    with pytest.raises(TypeError, match="domain must be a string"):
        nvtx.annotate_methods(Job, domain=1)
    assert Job.run is run


def test_disabled_annotations_leave_the_class_alone(nvtx, python):
    code = """
        class Job:
            def run(self): ...
        run = Job.run
        print(nvtx.annotate_methods(Job).run is run, "torch" in sys.modules)
    """
    assert python(code, NVTX_DISABLE="1") == "True False\n"
