"""Running the rules on the live job, and publishing what they find."""

from __future__ import annotations

from loaderscope.collector.budget import Budget
from loaderscope.collector.job import Job
from loaderscope.collector.probes import Probes
from loaderscope.diagnosis import rules
from loaderscope.diagnosis.finding import Finding
from loaderscope.diagnosis.forecast import Forecast
from loaderscope.model.events import FindingsEvent

_REFRESH_SHARE = 0.05
_LONGEST_REFRESH = 600.0


class Diagnoser:
    def __init__(self, job: Job, probes: Probes) -> None:
        self._job = job
        self._probes = probes
        self._recorder = job.recorder
        self._budget = Budget(share=0.002, burst=1.0)
        self._published: list[Finding] = []
        self._published_at = self._changed_at = 0.0
        self.forecast = Forecast()

    def consider(self, *, last: bool = False) -> None:
        if not last and not self._budget.allows():
            return
        evidence = self._job.evidence
        evidence.now = now = self._recorder.now()
        evidence.ended = last
        with self._budget.spending():
            findings, probes, self.forecast = rules.judge(evidence, lambda: self._recorder.attempt("findings"))
        for probe in () if last else probes:
            self._probes.wish(probe)
        changed = _gist(findings) != _gist(self._published)
        self._changed_at = now if changed else self._changed_at
        # The figures in a finding's text move all the time. They are stored ever more rarely.
        pause = min(max(2.0, (now - self._changed_at) * _REFRESH_SHARE), _LONGEST_REFRESH)
        if changed or (findings != self._published and (last or now > self._published_at + pause)):
            self._published = findings
            self._published_at = now
            subjects = {id(finding): subject for subject, finding in evidence.standing.items()}
            event = FindingsEvent(
                time=now,
                findings=[finding.as_stored() for finding in findings],
                subjects=[subjects[id(finding)] for finding in findings],
            )
            self._recorder.event(event)
            is_distributed = any(trainer.rank for trainer in evidence.trainers)
            for finding in (finding for finding in findings if finding.severity != "note" and not last):
                whose = f"rank {finding.rank}: " if finding.rank is not None and is_distributed else ""
                self._recorder.say_once(finding.cause, whose + finding.one_line())


def _gist(findings: list[Finding]) -> list[tuple[str, str, str | None]]:
    return [(finding.cause, finding.severity, finding.culprit) for finding in findings]
