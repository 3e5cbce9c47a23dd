"""A run's metrics, sent to Weights & Biases."""

import logging
from pathlib import Path

from foxfleet_core.config.loading import flatten_settings
from foxfleet_core.errors import FoxfleetError
from foxfleet_learner.storage.checkpoint import Checkpoint, MetricsRecord

log = logging.getLogger(__name__)


class WandbWriter:
    """The W&B run has the run's own id, so every restart and resume continues it."""

    def __init__(self, run_directory: Path, start: Checkpoint) -> None:
        """A new run fails if W&B cannot start. One that has trained continues without it, as during an outage."""
        try:
            import wandb
        except ImportError:
            raise FoxfleetError("wandb_project needs the wandb extra: pip install 'foxfleet[wandb]'") from None
        self._run = None
        try:
            self._run = wandb.init(
                project=start.config.wandb_project,
                id=start.run_id,
                resume="allow",
                name="/".join(run_directory.resolve().parts[-2:]),
                dir=run_directory,
                config=flatten_settings(start.config.model_dump(mode="json")),
                allow_val_change=True,
                settings=wandb.Settings(console="off", quiet=True),
            )
        except wandb.Error as error:
            if not start.progress.env_steps:
                raise FoxfleetError(
                    f"wandb_project: W&B cannot start: {error}\nRun `wandb login`, or set WANDB_MODE=offline"
                ) from None
            log.warning("W&B cannot start, so it will lack this part of the run: %s", error)

    def write_record(self, record: MetricsRecord) -> None:
        if self._run:
            self._run.log(dict(record), step=int(record["env_steps"]), commit=True)

    def close(self) -> None:
        if self._run:
            self._run.finish()
