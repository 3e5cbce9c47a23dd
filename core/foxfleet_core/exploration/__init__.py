"""The half of each exploration method that runs in actors: its record fields, and its part of the agent network.

The other half, its rewards, is in `foxfleet_learner.exploration`. `none` and a user's bonus have nothing here.
"""

from typing import TYPE_CHECKING, Protocol

from foxfleet_core.config.schema import Config
from foxfleet_core.episodes.records import RecordField, Records, RecordSchema, build_record_schema
from foxfleet_core.exploration.formations import COUNT_METHODS, FormationEncoder
from foxfleet_core.spec import EnvSpec

if TYPE_CHECKING:
    from foxfleet_core.networks.agent import AuxiliaryHead


class FeatureWriter(Protocol):
    """Computes what a method needs from observations. It runs in the actors, so its cost scales with them."""

    fields: list[RecordField]

    def write_features(self, records: Records) -> None:
        """Fill `fields` in `records`, in place."""


def build_feature_writer(spec: EnvSpec, config: Config) -> FeatureWriter | None:
    if config.explore not in COUNT_METHODS:
        return None
    return FormationEncoder(spec, config.fox, method=config.explore, seed=config.seed)


def build_run_schema(spec: EnvSpec, config: Config, *, reserved_words: int = 0) -> RecordSchema:
    """Return the record schema of a run, with the fields of its exploration method."""
    writer = build_feature_writer(spec, config)
    if writer is None:
        return build_record_schema(spec, reserved_words=reserved_words)
    counts_features = config.fox.feature_fraction > 0
    return build_record_schema(spec, writer.fields, reserved_words=reserved_words, is_state_on_host=counts_features)


def build_auxiliary_head(spec: EnvSpec, config: Config) -> AuxiliaryHead | None:
    if config.explore != "fox" or not config.fox.has_networks:
        return None
    from foxfleet_core.exploration.fox_head import FoxHead  # The rest of this package needs no torch.

    return FoxHead(spec, config.fox, hidden_size=config.agent.hidden)
