"""The record fields that describe the policy which took a step. On-policy algorithms need them."""

from foxfleet_core.episodes.records import RecordField, RecordSchema

LOG_PROBABILITIES, WEIGHTS_VERSION = "log_probabilities", "weights_version"


def add_behavior_fields(schema: RecordSchema) -> RecordSchema:
    """Return `schema` with each agent's log-probability of its action, and the version of the weights that chose it."""
    fields = (
        RecordField(LOG_PROBABILITIES, "<f4", schema.dtype["actions"].shape),
        RecordField(WEIGHTS_VERSION, "<i4", (), on_host=True),
    )
    return RecordSchema(fields=(*schema.fields, *fields), episode_limit=schema.episode_limit)
