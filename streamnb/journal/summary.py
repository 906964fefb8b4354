"""The summary that is filed with each version."""

import time

from ..bayes.model import Model
from ..bayes.tuning import fitting
from .commits import Summary
from .records import Progress


def summary_of(model: Model, version: int, progress: Progress) -> Summary:
    state = model.state
    return Summary(
        version=version,
        examples=state.examples,
        features=model.view.features,
        cells=state.cells,
        max_cells=model.settings.model.max_cells,
        pruned_features=state.pruned,
        classes=dict(zip(model.classes, model.class_weights.tolist(), strict=True)),
        dead_letters=progress.dead_letters,
        updated_s=time.time(),
        tuned=not fitting.is_due(model),
        changes=state.changes,
        tuned_changes=model.terms.tuning.changes,
    )
