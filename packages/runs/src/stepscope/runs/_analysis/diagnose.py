"""Running every detector, so that each cause is named once, worst first."""

from typing import NamedTuple

from stepscope.runs._analysis.failures import first_to_die
from stepscope.runs._analysis.findings.registry import DETECTORS
from stepscope.runs._analysis.hung_ranks import hung_ranks
from stepscope.runs._analysis.model import Finding, Run
from stepscope.runs._analysis.status import rank_status, run_status


class Diagnosis(NamedTuple):
    """How the run and each rank stand, what was found, and which kinds could not be looked for."""

    status: str
    rank_statuses: list[str]
    findings: list[Finding]
    unchecked: list[str]


def diagnose(run: Run, *, fatal_only: bool = False) -> Diagnosis:
    wanted = [each for each in DETECTORS if each.is_fatal or not fatal_only]
    found = [(each, f) for each in wanted if each.can_run_on(run) for f in each.find(run)]
    found.sort(key=lambda pair: (0, 0) if pair[0].is_fatal else (1, -pair[1].lost_s))

    def is_superseded(finding: Finding) -> bool:
        return any(
            finding.kind in detector.supersedes and other.line == finding.line
            for detector, other in found
        )

    stuck = {rank for rank in hung_ranks(run) if rank.exit.running}
    return Diagnosis(
        "hung" if stuck else run_status(run, first_to_die(run)),
        ["hung" if rank in stuck else rank_status(run, rank) for rank in run.ranks],
        [finding for _, finding in found if not is_superseded(finding)],
        [each.kind for each in wanted if not each.can_clear(run)],
    )
