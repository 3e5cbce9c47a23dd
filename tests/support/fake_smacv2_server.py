"""The fake StarCraft II server for the real SMACv2 client, which creates its units with debug commands."""

import sys
from itertools import count

import fake_sc2_server as base

UNIT_TYPE_COUNT, HEAL_ABILITY = 2000, 386


class FakeSmacv2Game(base.FakeGame):
    _tags = count(1)

    def data(self, request, response):
        for unit_type in range(UNIT_TYPE_COUNT):
            response.units.add(unit_id=unit_type)

    def debug(self, request, response):
        for command in request.debug:
            for tag in command.kill_unit.tag:
                del self.units[tag]
            if command.HasField("create_unit"):
                unit, tag = command.create_unit, next(self._tags)
                self.units[tag] = self.raw.Unit(
                    tag=tag,
                    owner=unit.owner,
                    unit_type=unit.unit_type,
                    pos={"x": unit.pos.x, "y": unit.pos.y},
                    health=base.HEALTH,
                    health_max=base.HEALTH,
                )

    def action(self, request, response):
        super().action(request, response)
        for tag, command in list(self.commands.items()):
            if command.ability_id == HEAL_ABILITY:
                self.units[self.commands.pop(tag).target_unit_tag].health += base.HEALTH

    def step(self, request, response):
        super().step(request, response)
        self.commands = {}

    def _spawn(self):
        pass


if __name__ == "__main__":
    base.FakeGame = FakeSmacv2Game
    base.serve(int(sys.argv[sys.argv.index("-port") + 1]))
