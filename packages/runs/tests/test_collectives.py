"""Which rank's collectives stopped matching, from made-up logs of them."""

from types import SimpleNamespace

import pytest

from stepscope.runs._analysis.collectives import divergence
from stepscope.runs._analysis.model import Collective, GroupProgress
from stepscope.runs._analysis.report import rank_stacks
from stepscope.runs._schema.stacks import Frame

CALLS = {
    "g": ("all_reduce", "float32", 1000),
    "s": ("all_reduce", "float32", 1),
    "i": ("all_reduce", "int64", 1),
    "b": ("barrier", "", 0),
}


class Hashable(SimpleNamespace):
    __hash__, __eq__ = object.__hash__, object.__eq__


def diverge(**groups):
    """Each group maps its ranks to a letter for each collective. Every letter has its own line."""
    ranks = {}
    for name, letters_by_rank in groups.items():
        for number, letters in letters_by_rank.items():
            entered = [
                Collective(index, *CALLS[letter], Frame("train.py", ord(letter), "", True, ""))
                for index, letter in enumerate(letters, 1)
            ]
            rank = ranks.setdefault(number, Hashable(rank=number, groups={}))
            rank.groups[name] = GroupProgress(list(letters_by_rank), entered)
    found = divergence(Hashable(ranks=list(ranks.values()), lost={}))
    culprits = found and [rank.rank for rank in [*found.others] or found.absent]
    return found and (found.expected.number, culprits if found.is_clear else None)


@pytest.mark.parametrize(
    ("logs", "expected"),
    [
        (["gsgsb", "gsgsb"], None),
        (["gggg", "ggg"], (4, [1])),
        (["ggg", "gggggg"], (4, [0])),
        (["gggg", "gggb"], (4, [1])),
        (["gggsg", "ggggg"], (4, [0])),
        (["gsgsgg", "gsgsgs"], (6, [0])),
        (["gggb", "gggg", "gggb"], (4, [1])),
        (["gggs", "gggi"], (4, None)),
    ],
    ids=["alike", "stuck", "far behind", "left", "extra", "skipped", "outvoted", "both new"],
)
def test_the_rank_that_differs_is_found(logs, expected):
    assert diverge(world=dict(enumerate(logs))) == expected


def test_a_rank_that_waits_in_one_group_is_not_blamed_in_another():
    assert diverge(first={0: "gg", 1: "g"}, second={1: "sss", 2: "ss"}) == (3, [2])


def test_ranks_in_the_same_place_are_listed_once():
    place = {"step": 9, "phase": "backward", "location": "train.py:3", "stack": ["train.py:3 in f"]}
    ranks = [{"rank": number, "waiting": number != 7, **place} for number in range(1024)]
    assert [title for title, _ in rank_stacks({"ranks": ranks})] == [
        "ranks 0, 1, 2, 3, 4, 5 and 1,017 more: step 9, backward, waiting",
        "rank 7: step 9, backward",
    ]
