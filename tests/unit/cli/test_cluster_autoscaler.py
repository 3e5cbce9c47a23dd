"""The autoscaler, in a closed loop with a simulated fleet."""

import itertools
import math

import numpy as np
import pytest

from foxfleet.cluster.autoscaler import SCALE_DOWN_WINDOWS, Autoscaler, ReplicaBounds
from foxfleet_core.errors import FoxfleetError
from foxfleet_proto.v1.learner_pb2 import Status, TimeBreakdown

POLLS_PER_WINDOW = 4


def simulate_fleet(demands, replicas, bounds="1-100", *, pod_capacity=math.inf, min_wait_fraction=0.0):
    """Return the replica count after each window, given one of `demands` per window.

    The cluster schedules at most `pod_capacity` actors. The learner waits at least `min_wait_fraction` of the time.
    """
    autoscaler, load, history = Autoscaler(POLLS_PER_WINDOW), np.zeros(3), []
    for demand in demands:
        for _ in range(POLLS_PER_WINDOW):
            actors = min(replicas, pod_capacity)
            training_fraction = min(1 - min_wait_fraction, actors / demand)
            load += training_fraction, 1 - training_fraction, training_fraction * demand
            status = Status(
                actors=actors, load=TimeBreakdown(training=load[0], waiting_for_actors=load[1], actors_busy=load[2])
            )
            replicas = autoscaler.compute_replicas(status, replicas, ReplicaBounds.parse(bounds))
        history.append(replicas)
    return history


@pytest.mark.parametrize("initial_replicas", [1, 7, 100])
@pytest.mark.parametrize("demand", [0.2, 1.5, 6, 23])
def test_replicas_converge_monotonically_to_demand(demand, initial_replicas):
    history = simulate_fleet([demand] * 40, initial_replicas)
    assert len(set(history[-20:])) == 1
    assert 0.95 * demand <= history[-1] <= math.ceil(demand / 0.7)
    assert history in (sorted(history), sorted(history, reverse=True)), "the replica count must be monotonic"


@pytest.mark.parametrize("seed", range(5))
def test_noisy_demand_does_not_cause_oscillation(seed):
    history = simulate_fleet(np.random.default_rng(seed).uniform(0.85, 1.15, 300) * 10, 1)
    assert sum(before != after for before, after in itertools.pairwise(history[20:])) <= 1


def test_scale_down_requires_sustained_low_demand():
    low_demand = [1] * (SCALE_DOWN_WINDOWS - 2)
    history = simulate_fleet([8] * 10 + low_demand + [8] * 10 + [1] * 10, 10)
    assert set(history[:-10]) == {10} and history[-1] == 2


def test_bounds_are_enforced_and_zero_replicas_preserved():
    assert simulate_fleet([50] * 20, 1, "2-6")[-1] == 6
    assert simulate_fleet([0.1] * 20, 30, "2-6")[::19] == [6, 2]
    assert set(simulate_fleet([5] * 20, 0, "2-6")) == {0}


def test_no_scale_up_with_pending_or_idle_actors():
    assert simulate_fleet([50] * 20, 2, pod_capacity=3)[-1] == 4, "the cluster is full"
    assert set(simulate_fleet([2] * 20, 3, min_wait_fraction=0.5)) == {3}, "the learner waits while the actors are idle"


def test_learner_restart_resets_window():
    autoscaler, bounds = Autoscaler(10), ReplicaBounds(1, 9)
    loads = [TimeBreakdown(training=1, actors_busy=900), TimeBreakdown(waiting_for_actors=20, actors_busy=40)]
    assert [autoscaler.compute_replicas(Status(actors=2, load=load), 2, bounds) for load in loads] == [2, 2]
    assert (
        autoscaler.compute_replicas(
            Status(actors=2, load=TimeBreakdown(waiting_for_actors=30, actors_busy=60)), 2, bounds
        )
        == 4
    )


@pytest.mark.parametrize("text", ["", "4", "0-3", "5-2", "1-1001", "a-b", "1-2\n", "-1-2"])
def test_invalid_bounds_are_rejected(text):
    with pytest.raises(FoxfleetError, match="MIN-MAX"):
        ReplicaBounds.parse(text)
