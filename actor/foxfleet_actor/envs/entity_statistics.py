"""Statistics of an `EnvSpec.entities` layout over rollouts, which reveal one that does not match the observations."""

from dataclasses import dataclass

from foxfleet_actor.envs.base import View
from foxfleet_core.spec import EntityGroup


@dataclass
class EntityStatistics:
    """Each count is over the slots of `group`, for every agent and step."""

    group: EntityGroup
    slot_count: int = 0
    present_count: int = 0
    targetable_count: int = 0
    """Slots whose action is available."""
    absent_targetable_count: int = 0

    def update(self, view: View) -> None:
        group = self.group
        features = view.observations[..., group.start : group.columns.stop]
        present = features.reshape(*features.shape[:2], group.count, group.size).any(axis=-1)
        self.slot_count += present.size
        self.present_count += int(present.sum())
        if group.actions:
            targetable = view.available[..., group.actions]
            self.targetable_count += int(targetable.sum())
            self.absent_targetable_count += int((targetable & ~present).sum())

    def list_warnings(self) -> list[str]:
        """Return the signs of a wrong layout. They are not errors, because a correct layout can show them too."""
        name, warnings = f"the group at {self.group.start}", []
        if not self.present_count:
            warnings.append(f"{name} was always zeros; check its start")
        if self.group.actions and not self.targetable_count:
            warnings.append(f"no action that targets {name} was ever available; check its first_action")
        if self.absent_targetable_count:
            fraction = self.absent_targetable_count / self.targetable_count
            warnings.append(
                f"{fraction:.1%} of the available actions that target {name} had an absent target, "
                "and the network gives all of those one value; check its start, size and first_action"
            )
        return warnings
