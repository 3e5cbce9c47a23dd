"""Changing the actor and shard counts of a running deployment."""

from foxfleet.cluster.autoscaler import MAX_ACTORS, ReplicaBounds
from foxfleet.cluster.runs import RunClient
from foxfleet_core.errors import FoxfleetError


def scale_run(run: RunClient, *, actors: str | None, shards: int | None) -> None:
    """Scale `run`. `actors` is a fixed count, or a MIN-MAX range that enables the autoscaler."""
    if actors is None and shards is None:
        raise FoxfleetError("one of --actors N, --actors MIN-MAX or --shards N is required")
    desired_actors = None if actors is None else _parse_actors(actors)
    workloads = run.find_workloads()
    if "learner" not in workloads or not workloads["learner"]["spec"]["replicas"]:
        raise FoxfleetError(f"{run} has ended or is queued; to resume an ended run, apply its manifests again")
    if "actor" not in workloads:
        raise FoxfleetError(f"{run} shares a pod, so its actor and shard counts are fixed")
    if shards is not None:
        if shards < (shard_count := run.get_replicas("replay")):
            raise FoxfleetError(
                f"--shards {shards} is below the current {shard_count}; removing a shard loses its episodes"
            )
        run.set_replicas("replay", shards)
    if isinstance(desired_actors, ReplicaBounds):
        run.set_bounds(desired_actors)
        run.set_replicas("actor", desired_actors.clamp(run.get_replicas("actor")))
    elif desired_actors is not None:
        run.set_bounds(None)
        run.set_replicas("actor", desired_actors)


def _parse_actors(text: str) -> int | ReplicaBounds:
    if "-" in text[1:]:
        return ReplicaBounds.parse(text)
    if not (text.isdecimal() and len(text) < 10 and int(text) <= MAX_ACTORS):
        raise FoxfleetError(f"--actors expects a count up to {MAX_ACTORS} or a range such as 2-16, got {text!r}")
    return int(text)
