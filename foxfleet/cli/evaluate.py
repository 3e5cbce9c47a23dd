"""`foxfleet eval`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from foxfleet.cli.options import Json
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


def evaluate_run(
    run: TrainedRun,
    checkpoint: Checkpoint = "latest",
    episodes: Annotated[int, typer.Option(min=1, max=1_000_000, help="Greedy episodes to run.")] = 100,
    env: EnvOverride = None,
    assignments: EnvAssignments = None,
    seed: EpisodeSeed = 0,
    out: Annotated[Path | None, typer.Option(help="Write each episode's result to this CSV file.")] = None,
    force: Force = False,
    as_json: Json = False,
    trust_code: TrustCode = False,
) -> None:
    """Run greedy episodes, and print the win rate and the return with 95% confidence intervals."""
    from foxfleet.api import evaluation
    from foxfleet.launch.display import format_evaluation
    from foxfleet_core.compute import limit_to_one_thread

    limit_to_one_thread()
    metrics = evaluation.evaluate(
        run,
        checkpoint=checkpoint,
        episodes=episodes,
        seed=seed,
        out=out,
        force=force,
        trust_code=trust_code,
        **parse_env_settings(env, assignments),
    )
    print(json.dumps(metrics) if as_json else f"At step {metrics['env_steps']:,}: {format_evaluation(metrics)}")
