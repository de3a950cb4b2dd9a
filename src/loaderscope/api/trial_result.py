"""A trial's result as users get it: the object that `trial()` returns, and the JSON of `try`."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from loaderscope.model.records import FORMAT
from loaderscope.model.trial_result import Variant
from loaderscope.model.trial_state import TrialState, VariantState
from loaderscope.render import trial as drawing
from loaderscope.trials import folder as folders


@dataclass(frozen=True, repr=False)
class Trial:
    """What a trial measured. The first variant is the unchanged loader."""

    route: str
    protection: str | None
    open: list[str]
    variants: list[Variant]
    notes: list[str]

    def __repr__(self) -> str:
        return drawing.as_plain_text(drawing.lay_out(self.variants, self.notes))

    def _repr_html_(self) -> str:
        return str(drawing.as_notebook_html(drawing.lay_out(self.variants, self.notes)))


def result_of(folder: Path, state: TrialState) -> Trial:
    return Trial(
        route=state.route,
        protection=state.protection,
        open=state.open or [],
        variants=[_variant(folder, each) for each in state.variants],
        notes=drawing.notes_of(state),
    )


def _variant(folder: Path, state: VariantState) -> Variant:
    run = folders.variant_run(folder, state)
    fields = {field.name: getattr(state, field.name) for field in dataclasses.fields(Variant)}
    fields["run"] = run and str(run)
    return Variant(**fields)


def as_json(trial: Trial) -> dict[str, object]:
    return {"format": FORMAT, **dataclasses.asdict(trial)}
