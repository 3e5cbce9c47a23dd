"""How many actors a local run has, when its config does not say."""

import psutil

from foxfleet.cluster.autoscaler import Autoscaler, ReplicaBounds
from foxfleet.launch.fleet import LocalFleet
from foxfleet_core.config.schema import Config
from foxfleet_core.env_families import get_env_family
from foxfleet_core.load import measure_load
from foxfleet_core.memory import get_memory_limit
from foxfleet_proto.v1.learner_pb2 import Status

_WINDOW_SECONDS = 2
_MAX_GROWTH = 4
# An actor takes several seconds to start, so a run that is about to finish gets no more.
_MIN_REMAINING_SECONDS = 20
_STEPS_PER_INITIAL_ACTOR = 250_000
# The learner's core goes to an actor too if the learner has waited for this fraction of the run.
_IDLE_LEARNER_FRACTION = 0.5
_MEMORY_FRACTION = 0.5


def choose_initial_actors(config: Config, cores: int) -> int:
    if config.actors:
        return config.actors
    if config.deterministic:  # Its jobs run one at a time.
        return 1
    if get_env_family(config.env).is_compute_heavy:
        return cores
    return max(1, min(cores // 4, config.steps // _STEPS_PER_INITIAL_ACTOR))


class ActorScaler:
    """Adds actors by the cluster autoscaler's rule, within `cores` and the free memory. An idle actor costs no CPU."""

    def __init__(self, fleet: LocalFleet, cores: int) -> None:
        self._fleet, self._cores = fleet, cores
        self._autoscaler = Autoscaler(_WINDOW_SECONDS, max_growth=_MAX_GROWTH)
        self._first_status: Status | None = None

    def add_actors_if_needed(self, status: Status) -> None:
        if not status.updates or status.waiting_for:  # Until the buffer holds a batch, the learner always waits.
            return
        first = self._first_status = self._first_status or status
        load, actor_count = measure_load(first.load, status.load), len(self._fleet.actors)
        if load.seconds < 0:
            self._first_status = None
        max_actors = self._cores - (load.actor_wait_fraction < _IDLE_LEARNER_FRACTION)
        bounds = ReplicaBounds(actor_count, max(actor_count, max_actors))
        if (added_count := self._autoscaler.compute_replicas(status, actor_count, bounds) - actor_count) <= 0:
            return
        remaining_steps, recent_steps = status.total_steps - status.env_steps, status.env_steps - first.env_steps
        if remaining_steps * load.seconds > _MIN_REMAINING_SECONDS * recent_steps:
            for _ in range(min(added_count, self._count_actors_that_fit())):
                self._fleet.start_actor()

    def _count_actors_that_fit(self) -> int:
        try:
            actor = psutil.Process(self._fleet.actors[0].process.pid)
            actor_bytes = sum(process.memory_info().rss for process in (actor, *actor.children(recursive=True)))
        except psutil.NoSuchProcess:
            return 0
        used_bytes = sum(process.memory_info().rss for process in psutil.Process().children())
        free_bytes = min(psutil.virtual_memory().available, get_memory_limit() - used_bytes)
        return int(_MEMORY_FRACTION * free_bytes // max(1, actor_bytes))
