"""Tracking the weights that did best in evaluation."""

import json
import logging
from pathlib import Path

from foxfleet_learner.storage.checkpoint import Checkpoint, MetricsRecord
from foxfleet_learner.storage.checkpoint_file import (
    CorruptCheckpointError,
    SerializedCheckpoint,
    read_checkpoint,
    serialize_checkpoint,
)

log = logging.getLogger(__name__)


class BestCheckpointTracker:
    """Evaluations rank by win rate, then by return. The later of two equals wins."""

    def __init__(self, path: Path) -> None:
        self._candidate: SerializedCheckpoint | None = None
        self._best_score = (-float("inf"),) * 2
        if path.exists():
            try:
                self._best_score = _get_score(read_checkpoint(path).latest_evaluation)
            except CorruptCheckpointError as error:
                log.warning("%s. The next evaluation replaces it", error)

    def stage_candidate(self, checkpoint: Checkpoint) -> None:
        """Copy `checkpoint`, whose weights are about to be evaluated."""
        self._candidate = serialize_checkpoint(checkpoint)

    def take_if_best(self, evaluation: MetricsRecord) -> SerializedCheckpoint | None:
        """Return the candidate with its `evaluation`, if that is the best so far."""
        assert self._candidate is not None
        if _get_score(evaluation) < self._best_score:
            return None
        self._best_score = _get_score(evaluation)
        tree = json.loads(self._candidate.tree) | {"latest_evaluation": evaluation}
        return self._candidate._replace(tree=json.dumps(tree))


def _get_score(evaluation: MetricsRecord) -> tuple[float, float]:
    return evaluation.get("eval_win_rate", 0), evaluation["eval_return"]
