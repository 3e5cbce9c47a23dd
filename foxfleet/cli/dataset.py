"""`foxfleet dataset`."""

from pathlib import Path
from typing import Annotated

import typer

from foxfleet.cli.trained_options import (
    Checkpoint,
    EnvAssignments,
    EnvOverride,
    EpisodeSeed,
    Force,
    TrainedRun,
    TrustCode,
    parse_env_settings,
)


def export_dataset(
    run: TrainedRun,
    out: Annotated[Path, typer.Option(help="The .npz file.")] = Path("episodes.npz"),
    checkpoint: Checkpoint = "latest",
    episodes: Annotated[int, typer.Option(min=1, max=10_000_000, help="Episodes to write.")] = 1000,
    epsilon: Annotated[float, typer.Option(min=0, max=1, help="Each agent's probability of a random action.")] = 0.0,
    env: EnvOverride = None,
    assignments: EnvAssignments = None,
    seed: EpisodeSeed = 0,
    force: Force = False,
    trust_code: TrustCode = False,
) -> None:
    """Write the episodes of a checkpoint's policy as numpy arrays, for offline RL."""
    from foxfleet.api import dataset
    from foxfleet.formatting import format_number
    from foxfleet_core.compute import limit_to_one_thread

    limit_to_one_thread()
    metadata = dataset.export_dataset(
        run,
        out,
        checkpoint=checkpoint,
        episodes=episodes,
        epsilon=epsilon,
        seed=seed,
        force=force,
        trust_code=trust_code,
        **parse_env_settings(env, assignments),
    )
    wins = "" if metadata["win_rate"] is None else f", {metadata['win_rate']:.0%} wins"
    mean_return = format_number(metadata["mean_return"])
    print(f"Wrote {out}: {episodes:,} episodes, {metadata['steps']:,} steps, mean return {mean_return}{wins}.")
