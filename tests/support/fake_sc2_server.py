"""A fake StarCraft II server that implements the game's protocol on loopback, for the real SMAC client.

    python tests/support/fake_sc2_server.py DIRECTORY      makes DIRECTORY usable as SC2PATH, with every map

All units are identical: they move, and attack at a range of 6. It tests the integration, not the game's dynamics.
"""

import base64
import hashlib
import json
import math
import random
import re
import socket
import sys
import time
from pathlib import Path

SIZE, HEALTH, DAMAGE, RANGE, STRIDE = 32, 45, 6, 6, 1.0
ALLY, ENEMY = 1, 2
ALLY_TYPE, ENEMY_TYPES = 1970, {"T": 48, "P": 73, "Z": 105}
WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


def install(directory: Path) -> None:
    from smac.env.starcraft2.maps.smac_maps import map_param_registry

    executable = directory / "Versions/Base75689/SC2_x64"
    executable.parent.mkdir(parents=True, exist_ok=True)
    executable.write_text(f"#!{sys.executable}\n{Path(__file__).read_text()}")
    executable.chmod(0o755)
    (directory / "Maps/SMAC_Maps").mkdir(parents=True, exist_ok=True)
    for name, teams in map_param_registry.items():
        (directory / f"Maps/SMAC_Maps/{name}.SC2Map").write_text(json.dumps(teams))


class FakeGame:
    """Each request is handled by the method named after its field in the protocol's `Request`."""

    def __init__(self):
        from s2clientprotocol import raw_pb2, sc2api_pb2

        self.api, self.raw = sc2api_pb2, raw_pb2
        self.status = sc2api_pb2.launched
        self.units, self.commands = {}, {}
        self.game_loop = 0

    def handle_request(self, message: bytes) -> bytes:
        request = self.api.Request.FromString(message)
        kind = request.WhichOneof("request")
        response = self.api.Response(id=request.id)
        getattr(response, kind).SetInParent()
        getattr(self, kind)(getattr(request, kind), getattr(response, kind))
        response.status = self.status
        return response.SerializeToString()

    def ping(self, request, response):
        response.base_build = 75689

    def create_game(self, request, response):
        self.teams, self.random = json.loads(request.local_map.map_data), random.Random(request.random_seed)
        self.status = self.api.init_game

    def join_game(self, request, response):
        self.status = self.api.in_game
        self._spawn()

    def game_info(self, request, response):
        map_info = response.start_raw
        map_info.map_size.x = map_info.map_size.y = map_info.playable_area.p1.x = map_info.playable_area.p1.y = SIZE
        map_info.pathing_grid.bits_per_pixel, map_info.pathing_grid.data = 1, b"\xff" * (SIZE * SIZE // 8)
        map_info.terrain_height.data = bytes(SIZE * SIZE)

    def observation(self, request, response):
        response.observation.game_loop = self.game_loop
        response.observation.raw_data.units.extend(self.units.values())

    def action(self, request, response):
        self.commands = {a.action_raw.unit_command.unit_tags[0]: a.action_raw.unit_command for a in request.actions}

    def debug(self, request, response):
        for tag in request.debug[0].kill_unit.tag:
            del self.units[tag]

    def step(self, request, response):
        self.game_loop += request.count
        assert self.game_loop <= 2**19
        if not self.units:  # The trigger by which SMAC's maps start an episode.
            self._spawn()
            return
        allies = [unit for unit in self.units.values() if unit.owner == ALLY]
        for unit in self.units.values():
            command = self.commands.get(unit.tag)
            if unit.owner == ENEMY:
                target = min(allies, key=lambda ally, unit=unit: _compute_distance(ally.pos, unit.pos))
                if _compute_distance(target.pos, unit.pos) > RANGE:
                    _move_toward(unit, target.pos)
                elif self.random.random() < 0.25:
                    target.health -= DAMAGE
            elif command and command.HasField("target_unit_tag"):
                self.units[command.target_unit_tag].health -= DAMAGE
            elif command and command.HasField("target_world_space_pos"):
                _move_toward(unit, command.target_world_space_pos)
        self.units = {tag: unit for tag, unit in self.units.items() if unit.health > 0}

    def quit(self, request, response):
        sys.exit()

    def _spawn(self):
        allies = [(ALLY, ALLY_TYPE, 10)] * self.teams["n_agents"]
        enemies = [(ENEMY, ENEMY_TYPES[self.teams["b_race"]], 22)] * self.teams["n_enemies"]
        for tag, (owner, kind, x) in enumerate(allies + enemies, start=1):
            position = {"x": x + self.random.uniform(-1, 1), "y": SIZE / 2 + self.random.uniform(-2, 2)}
            unit = self.raw.Unit(tag=tag, owner=owner, unit_type=kind, pos=position, health=HEALTH, health_max=HEALTH)
            self.units[tag] = unit


def _compute_distance(a, b):
    return math.hypot(a.x - b.x, a.y - b.y)


def _move_toward(unit, goal):
    fraction = STRIDE / _compute_distance(unit.pos, goal)
    unit.pos.x += (goal.x - unit.pos.x) * fraction
    unit.pos.y += (goal.y - unit.pos.y) * fraction


def serve(port: int) -> None:
    """Serve one client on `port`. pysc2 sends binary data in text frames, which websocket libraries reject."""
    with socket.create_server(("127.0.0.1", port)) as server:
        game = FakeGame()
        client, _ = server.accept()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stream = client.makefile("rb")
    key = re.search(rb"Sec-WebSocket-Key: (\S+)", b"".join(iter(stream.readline, b"\r\n")))[1]
    accept = base64.b64encode(hashlib.sha1(key + WEBSOCKET_GUID).digest())
    client.sendall(
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Accept: " + accept + b"\r\n\r\n"
    )
    while header := stream.read(2):
        size = header[1] & 0x7F
        if size >= 126:
            size = int.from_bytes(stream.read(2 if size == 126 else 8))
        mask = stream.read(4)
        reply = game.handle_request(bytes(byte ^ mask[index % 4] for index, byte in enumerate(stream.read(size))))
        client.sendall(b"\x82\x7f" + len(reply).to_bytes(8) + reply)
    time.sleep(300)  # Like the real game, it keeps running after its client disconnects.


if __name__ == "__main__":
    if "-port" in sys.argv:
        serve(int(sys.argv[sys.argv.index("-port") + 1]))
    else:
        install(Path(sys.argv[1]))
