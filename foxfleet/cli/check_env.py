"""`foxfleet check-env`: run the conformance suite on an environment."""

from typing import Annotated

import typer

from foxfleet.formatting import format_number


def check_env(
    env: Annotated[str, typer.Argument(help="The environment, such as pettingzoo:MODULE or python:MODULE:FACTORY.")],
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="env_args.KEY=VALUE", help="An argument of the environment.")
    ] = None,
    games: Annotated[int, typer.Option(min=1, help="Number of envs stepped together.")] = 4,
    episodes: Annotated[int, typer.Option(min=1, help="Episodes in each of the two passes.")] = 12,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The seed of both passes.")] = 0,
) -> None:
    """Check an environment's shapes, masks, seeding and episode ends with random actions."""
    from foxfleet_actor.envs.conformance import check_conformance
    from foxfleet_core.config.loading import parse_assignments, resolve_config
    from foxfleet_core.errors import FoxfleetError
    from foxfleet_core.spec import MAX_EPISODE_STEPS

    settings = parse_assignments(assignments or [])
    args = settings.pop("env_args", {})
    if settings or not isinstance(args, dict):
        raise FoxfleetError(f"--set {next(iter(settings), 'env_args')}: check-env takes only env_args.KEY=VALUE")
    config = resolve_config({"env": env, "env_args": args})  # With the family's defaults, as in training.
    report = check_conformance(config.env, config.env_args, games=games, episodes=episodes, seed=seed)
    spec = report.spec
    limit = "no known step limit" if spec.episode_limit == MAX_EPISODE_STEPS else f"at most {spec.episode_limit} steps"
    win_rate = "reports no wins" if report.win_rate is None else f"win rate {report.win_rate:.0%}"
    typer.echo(
        f"{env} conforms\n"
        f"  sizes        {spec.agents} agents, {spec.actions} actions, observation {spec.observation_size}, "
        f"state {spec.state_size}, {limit}\n"
        f"  episodes     {report.terminated} terminated, {report.truncated} truncated, {report.crashed} crashed\n"
        f"  random play  mean return {format_number(report.mean_return)}, {win_rate}, "
        f"{report.steps_per_second:,.0f} steps/s"
    )
    if spec.image_shape:
        typer.echo(f"  image        {'x'.join(map(str, spec.image_shape))}, stored as {spec.dtype}")
    for statistics in report.entities:
        group = statistics.group
        actions = f", actions {group.actions[0]} to {group.actions[-1]}" if group.actions else ""
        typer.echo(
            f"  entities     {group.count} of {group.size} values from index {group.start}{actions}, "
            f"{statistics.present_count / statistics.slot_count:.0%} present"
        )
        for warning in statistics.list_warnings():
            typer.echo(f"  warning      {warning}")
    if report.crashed:
        typer.echo("  seeding      not checked, because an env crashed")
