"""`foxfleet bench`."""

import json
from typing import Annotated, Any, Literal

import typer

from foxfleet.cli.options import Assignments, ConfigFile, Json, load_user_settings

app = typer.Typer(help="Time a part of foxfleet on this machine.", no_args_is_help=True)

Seconds = Annotated[float, typer.Option(min=0, help="How long to measure for.")]
Mixer = Annotated[str | None, typer.Option(help="As for train.")]
Explore = Annotated[str | None, typer.Option(help="As for train.")]
Preset = Annotated[str | None, typer.Option(help="As for train.")]
Env = Annotated[str | None, typer.Option(help="As for train.")]


@app.command()
def update(
    shape: Annotated[
        str,
        typer.Option(
            help="3m, 2s3z, 8m, grf3v1, 27m_vs_30m, or AGENTS,OBSERVATION,STATE,ACTIONS,EPISODES,SHORTEST,LONGEST."
        ),
    ] = "2s3z",
    mixer: Mixer = None,
    explore: Explore = None,
    preset: Preset = None,
    threads: Annotated[int, typer.Option(min=1, max=1024, help="CPU threads.")] = 1,
    seconds: Seconds = 3,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Time one learner update, from a batch on the device to the optimizer's step."""
    from foxfleet.bench.synthetic import parse_shape
    from foxfleet.bench.update import time_update
    from foxfleet_core.config.loading import resolve_config

    settings = load_user_settings(None, assignments, mixer=mixer, explore=explore, preset=preset)
    # Without a family's defaults, the network is the plain one that other trainers use.
    config = resolve_config({"env": "no-family"}, settings)
    _print_result({"shape": shape} | time_update(parse_shape(shape), config, threads=threads, seconds=seconds), as_json)


@app.command()
def actor(
    env: Env = None,
    explore: Explore = None,
    seconds: Seconds = 10,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Time an actor (policy, recording, formations, inserts at a real shard) against the bare environment."""
    from foxfleet.bench.actor import time_actor
    from foxfleet_core.config.loading import resolve_config

    _print_result(
        time_actor(resolve_config(load_user_settings(None, assignments, env=env, explore=explore)), seconds=seconds),
        as_json,
    )


@app.command()
def replay(
    episode_bytes: Annotated[int, typer.Option(min=1000, max=10**8, help="The size of each episode.")] = 20_000,
    episodes: Annotated[int, typer.Option(min=32, help="The shard's capacity, in episodes.")] = 20_000,
    writers: Annotated[int, typer.Option(min=1, max=1000, help="Connections that insert episodes.")] = 64,
    seconds: Seconds = 5,
    as_json: Json = False,
) -> None:
    """Time sampling from a real shard while writers insert, and measure its memory."""
    from foxfleet.bench.replay import time_replay

    _print_result(
        time_replay(episode_bytes=episode_bytes, episodes=episodes, writers=writers, seconds=seconds), as_json
    )


@app.command()
def feed(
    shape: Annotated[str, typer.Option(help="As for update.")] = "2s3z",
    transport: Annotated[
        Literal["local", "tcp"],
        typer.Option(help="Unix sockets and shared memory, or loopback TCP and the learner's episode cache."),
    ] = "local",
    seconds: Seconds = 5,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Time real shards and the learner service with a full buffer, pregenerated episodes and no arithmetic."""
    from foxfleet.bench.feed import time_feed
    from foxfleet.bench.synthetic import parse_shape

    settings = load_user_settings(None, assignments)
    result = time_feed(parse_shape(shape), settings, transport=transport, seconds=seconds)
    _print_result({"shape": shape} | result, as_json)


@app.command()
def run(
    config: ConfigFile = None,
    env: Env = None,
    mixer: Mixer = None,
    explore: Explore = None,
    preset: Preset = None,
    steps: Annotated[str, typer.Option(metavar="N", help="Environment steps.")] = "50000",
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Time a whole run in a temporary directory: its start, its speed, and its first evaluation with 90% wins."""
    from foxfleet.bench.run import time_run

    flags = {"env": env, "mixer": mixer, "explore": explore, "preset": preset, "steps": steps}
    _print_result(time_run(load_user_settings(config, assignments, **flags)), as_json)


@app.command()
def scale(
    shape: Annotated[str, typer.Option(help="As for update.")] = "3m",
    step_seconds: Annotated[float, typer.Option(min=0, max=10, help="How long a step of the envs sleeps.")] = 0.05,
    actors: Annotated[int, typer.Option(min=1, max=1000, help="The maximum. Each is a process.")] = 64,
    seconds: Seconds = 12,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Time one run as its actors double, on envs that sleep instead of computing. With --json, one line per size."""
    from foxfleet.bench.scale import time_scaling
    from foxfleet.bench.synthetic import parse_shape
    from foxfleet_core.config.loading import merge_settings

    base = {
        "env_args": {"shape": shape, "step_seconds": step_seconds},
        "learner": {"batch_episodes": parse_shape(shape).episodes},
    }
    for result in time_scaling(
        merge_settings(base, load_user_settings(None, assignments)), max_actors=actors, seconds=seconds
    ):
        _print_result(result, as_json)


def _print_result(result: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(result) if as_json else "\n".join(f"{name}: {value}" for name, value in result.items()))
