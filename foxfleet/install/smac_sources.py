"""Download URLs and pinned versions of SMAC, SMACv2 and StarCraft II."""

CLIENT_URL = "https://github.com/oxwhirl/smac/archive/d6aab33f76abc3849c50463a8592a84f59a5ef84.zip"
SMACV2_CLIENT_URL = "https://github.com/oxwhirl/smacv2/archive/577ab5a2cff2391f8df582da5731ea9cd6adf3c6.zip"
PROTOCOL_PACKAGES = ("pysc2==4.0.0", "s2clientprotocol==5.0.17.98310.0")
CLIENT_DEPENDENCIES = ("absl-py", "portpicker", "websocket-client")
"""The only dependencies of pysc2 that SMAC imports, apart from numpy and protobuf."""

GAME_URL = "https://blzdistsc2-a.akamaihd.net/Linux/SC2.4.10.zip"
LICENCE_URL = "https://blzdistsc2-a.akamaihd.net/AI_AND_MACHINE_LEARNING_LICENSE.html"
