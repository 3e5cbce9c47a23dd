"""`foxfleet watch`."""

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


def watch_run(
    run: TrainedRun,
    out: Annotated[
        Path | None,
        typer.Option(help=".gif; .pdf, .png or .svg for a row of frames; .SC2Replay on SMAC. [default: episode.gif]"),
    ] = None,
    checkpoint: Checkpoint = "latest",
    env: EnvOverride = None,
    assignments: EnvAssignments = None,
    seed: EpisodeSeed = 0,
    outcome: Annotated[
        str | None, typer.Option(metavar="won|lost", help="Play until an episode has this outcome.")
    ] = None,
    stills: Annotated[int, typer.Option(min=2, max=20, help="Number of frames in a .pdf, .png or .svg.")] = 4,
    partners: Annotated[bool, typer.Option(help="Draw each agent's formation partners.")] = True,
    force: Force = False,
    trust_code: TrustCode = False,
) -> None:
    """Render a greedy episode, with the env's own render(), or with formation partners and QSCAN's attention."""
    from foxfleet.api.trained_model import load_trained_model
    from foxfleet.formatting import format_number
    from foxfleet.outputs import validate_output_path, write_output
    from foxfleet.rendering import watching
    from foxfleet_core.compute import limit_to_one_thread

    limit_to_one_thread()
    trained = load_trained_model(run, checkpoint, trust_code=trust_code).override_env(
        parse_env_settings(env, assignments)
    )
    out = out or Path(f"episode{watching.list_output_suffixes(trained.config.env)[0]}")
    validate_output_path(out, overwrite=force)
    content, episode = watching.render_episode(
        trained, out.suffix, seed=seed, outcome=outcome, frame_count=stills, show_partners=partners
    )
    write_output(out, content, overwrite=force)
    episode_return = format_number(episode.rewards.sum())
    attempt_note = (
        f" It was episode {episode.attempt_count}, the first with that outcome." if episode.attempt_count > 1 else ""
    )
    print(f"Wrote {out}: {len(episode.actions)} steps, return {episode_return}{episode.outcome_suffix}.{attempt_note}")
