"""Sizing a local fleet, and showing its bottleneck."""

import os
from types import SimpleNamespace

import pytest

from foxfleet.launch.display import StatusFormatter
from foxfleet.launch.scaling import ActorScaler, choose_initial_actors
from foxfleet_core.config.loading import resolve_config
from foxfleet_learner.coordinator.env_scaler import EnvScaler
from foxfleet_learner.coordinator.rate_limiter import RateLimiter
from foxfleet_proto.v1.learner_pb2 import Status


def advance(status, *, actors, actor_speed, learner_speed, seconds=0.25):
    """Return the status after `seconds` of a run that goes at the speed of its slower side."""
    speed, new = min(actors * actor_speed, learner_speed), Status()
    new.CopyFrom(status)
    new.actors, new.updates, new.env_steps = actors, status.updates + 1, status.env_steps + int(speed * seconds)
    new.load.training += seconds * speed / learner_speed
    new.load.waiting_for_actors += seconds * (1 - speed / learner_speed)
    new.load.actors_busy += seconds * speed / actor_speed
    return new


@pytest.mark.parametrize(
    ("settings", "cores", "expected"),
    [
        ({"env": "smax:2s3z"}, 16, 4),
        ({"env": "smax:2s3z"}, 2, 1),
        ({"env": "matrix"}, 16, 1),
        ({"env": "grf:academy_corner"}, 16, 16),
        ({"env": "grf:academy_corner", "deterministic": True}, 16, 1),
        ({"env": "grf:academy_corner", "actors": 3}, 16, 3),
    ],
)
def test_initial_actor_count(settings, cores, expected):
    assert choose_initial_actors(resolve_config(settings), cores) == expected


@pytest.mark.parametrize(
    ("cores", "learner_speed", "total_steps", "expected"),
    [(16, 6000, 10**8, 8), (16, 10**5, 10**8, 16), (2, 1500, 10**8, 1), (16, 900, 10**8, 1), (16, 10**5, 15_000, 1)],
)
def test_actors_are_added_until_learner_is_fed(monkeypatch, cores, learner_speed, total_steps, expected):
    monkeypatch.setattr(ActorScaler, "_count_actors_that_fit", lambda self: 100)
    fleet = SimpleNamespace(actors=[None], start_actor=lambda: fleet.actors.append(None))
    scaler, status = ActorScaler(fleet, cores), Status(total_steps=total_steps)
    for _ in range(60):
        status = advance(status, actors=len(fleet.actors), actor_speed=1000, learner_speed=learner_speed)
        scaler.add_actors_if_needed(status)
    assert len(fleet.actors) == expected


def test_no_actor_is_added_without_memory(monkeypatch):
    monkeypatch.setattr("foxfleet.launch.scaling.get_memory_limit", lambda: 1)
    fleet = SimpleNamespace(actors=[SimpleNamespace(process=SimpleNamespace(pid=os.getpid()))], start_actor=pytest.fail)
    scaler, status = ActorScaler(fleet, 16), Status(total_steps=10**8)
    for _ in range(20):
        scaler.add_actors_if_needed(status := advance(status, actors=1, actor_speed=1000, learner_speed=10**5))
    assert scaler._count_actors_that_fit() <= 0


@pytest.mark.parametrize(
    ("learner_speed", "max_envs", "total_steps", "expected"),
    [(10**6, 256, 10**9, 256), (10**6, 32, 10**9, 32), (9000, 256, 10**9, 32), (10**6, 256, 10**6, 32)],
)
def test_envs_double_while_saturated_actors_are_bottleneck(learner_speed, max_envs, total_steps, expected):
    scaler, status = EnvScaler(32, max_envs, record_bytes=1000), Status(total_steps=total_steps)
    for _ in range(90):
        status = advance(status, actors=1, actor_speed=10_000, learner_speed=learner_speed, seconds=1)
        scaler.observe_status(status, status.env_steps // 50)
    assert scaler.num_envs == expected


def test_chosen_env_count_does_not_grow():
    assert resolve_config({"env": "smax:3m"}).actor.max_games == 256
    assert resolve_config({"env": "smax:3m", "actor": {"games": 8}}).actor.max_games is None


@pytest.mark.parametrize(
    ("lead_steps", "collected", "actors", "envs", "expected"),
    [
        (None, 10**7, 1, 32, 2000),
        (None, 0, 8, 32, 2000),
        (None, 10**5, 8, 32, 5000),
        (None, 10**7, 8, 100, 48_000),
        (500, 10**7, 8, 32, 500),
    ],
)
def test_lead_follows_fleet_unless_set(lead_steps, collected, actors, envs, expected):
    limiter = RateLimiter(ratio=8, lead_steps=lead_steps, total_steps=10**9, record_bytes=100)
    assert limiter.compute_lead(collected, actor_count=actors, envs_per_actor=envs) == expected


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        ({"training": 10, "actors_busy": 5}, "learner"),
        ({"training": 4, "waiting_for_actors": 6, "actors_busy": 20}, "actors"),
        ({"training": 4, "waiting_for_actors": 6, "actors_busy": 2}, "replay.lead_steps"),
        ({"training": 4, "waiting_for_replay": 6, "actors_busy": 2}, "replay"),
    ],
)
def test_display_names_bottleneck(load, expected):
    formatter = StatusFormatter()
    formatter.format_status(Status(total_steps=2000, actors=2), now=0)
    line = formatter.format_status(Status(total_steps=2000, env_steps=1000, actors=2, load=load), now=10)
    assert line == f"1,000/2,000 steps  100 steps/s  0:00:10 left  2 actors, bottleneck: {expected}"
