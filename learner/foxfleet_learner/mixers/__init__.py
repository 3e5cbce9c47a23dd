"""Mixers by name."""

from collections.abc import Callable

from foxfleet_core.config.schema import PLUGIN_PREFIX, Config, MixingSettings
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.normalizer import build_normalizer
from foxfleet_core.plugins import build_plugin
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.mixers.base import Mixer
from foxfleet_learner.mixers.monotonic import QMIX, VDN
from foxfleet_learner.mixers.qplex import QPLEX
from foxfleet_learner.mixers.qscan import QSCAN
from foxfleet_learner.mixers.subteams import QPAIR, SubTeams

MIXERS: dict[str, Callable[[EnvSpec, MixingSettings], Mixer]] = {
    "vdn": VDN,
    "qmix": QMIX,
    "qplex": QPLEX,
    "qpair": QPAIR,
    "qscan": QSCAN,
}


def build_mixer(spec: EnvSpec, config: Config) -> Mixer:
    mixer = _build_selected_mixer(spec, config)
    if hasattr(mixer, "standardise"):
        raise FoxfleetError(f"mixer: {config.mixer} has an attribute `standardise`, which foxfleet sets; rename it")
    mixer.standardise = build_normalizer(spec.state_size, enabled=config.learner.standardise)
    return mixer


def _build_selected_mixer(spec: EnvSpec, config: Config) -> Mixer:
    if config.mixer.startswith(PLUGIN_PREFIX):
        return build_plugin("mixer", config.mixer, Mixer, spec, config.mixing, arguments=config.mixer_args)
    if config.mixing.subteam_size is not None:
        return SubTeams(spec, config.mixing, config.mixing.subteam_size)
    return MIXERS[config.mixer](spec, config.mixing)
