"""FoX's formations, and the keys under which the run counts them. Everything here depends only on the run's seed."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxfleet_core.config.schema import FoxSettings, Partners
from foxfleet_core.episodes.records import RecordField, Records
from foxfleet_core.spec import EnvSpec

COUNT_METHODS = ("fox", "joint-count", "individual-count")
# Bounds the [agents, rows, observation] arrays, which keeps them in the CPU's cache.
_CHUNK_VALUES = 2**17
_BASELINE_DECIMALS = 1


class Formations(NamedTuple):
    """Each is [rows, agents, partners]."""

    partners: NDArray[np.intp]
    distances: NDArray[np.float32]
    hashes: NDArray[np.int64]


class Resolution(NamedTuple):
    """The granularity of a formation key. Distances are binned by ratio, so it is independent of units."""

    bins_per_doubling: float
    hash_bits: int
    whole_team: bool = False
    """Bin only the team's mean nearest and mean farthest distance, which any size of team revisits."""
    anchor_bins: int = 0
    """Cells in each coordinate's range, for the position of each agent, or with `whole_team` for their mean."""


# From finest to coarsest. Unless the config fixes one, each step has a key at each, and the learner picks one.
RESOLUTIONS = (
    Resolution(8, 15),
    Resolution(4, 4),
    Resolution(4, 2),
    Resolution(4, 1),
    Resolution(4, 0),
    Resolution(2, 0),
    Resolution(1, 0),
    Resolution(16, 0, whole_team=True),
)


# With `fox.anchor`. The agents' cells imply their distances and directions, so the first levels bin neither.
ANCHORED_RESOLUTIONS = (
    Resolution(0, 0, anchor_bins=8),
    Resolution(0, 0, anchor_bins=4),
    Resolution(0, 0, anchor_bins=2),
    Resolution(2, 0, whole_team=True, anchor_bins=8),
    Resolution(2, 0, whole_team=True, anchor_bins=4),
    Resolution(1, 0, whole_team=True, anchor_bins=4),
    Resolution(1, 0, whole_team=True, anchor_bins=2),
    Resolution(0.5, 0, whole_team=True, anchor_bins=1),
)
_POSITION_SIZE = 8


def count_partners(agents: int, partners: Partners) -> int:
    """Return each agent's number of `partners` in a team of `agents`. A single agent is its own partner."""
    return 1 if agents <= 2 else {"max": 1, "min": 1, "maxmin": 2, "all": agents - 1}[partners]


def build_simhash_projection(seed: int, observation_size: int, bits: int) -> NDArray[np.float32]:
    # RandomState's stream is frozen, so services on different numpy versions still agree.
    generator = np.random.RandomState([seed % 2**32, seed >> 32])
    return generator.standard_normal((observation_size, bits)).astype(np.float32)


def compute_formations(observations: NDArray[Any], partners: Partners, projection: NDArray[np.float32]) -> Formations:
    """Return the formations of `observations` [rows, agents, size]. Ties between partners go to the lowest index."""
    rows, agents, size = observations.shape
    # With agents as the outer axis, each pair's subtraction is one contiguous loop.
    values = observations.transpose(1, 0, 2).astype(np.float32, order="C")
    squares = np.zeros((agents, max(1, agents - 1), rows), np.float32)  # [agents, teammates, rows]
    for agent in range(agents - 1):
        differences = values[agent + 1 :] - values[agent]
        squares[agent, agent:] = squares[agent + 1 :, agent] = np.einsum("prd,prd->pr", differences, differences)
    squares = np.ascontiguousarray(squares.transpose(0, 2, 1))
    columns = _select_partner_columns(squares, partners)  # [agents, rows, partners]
    chosen = (columns + (columns >= np.arange(agents)[:, None, None])) % agents
    hashes = np.zeros(chosen.size, np.float32)
    if projection.size:
        differences = values.reshape(-1, size).take(chosen.transpose(2, 0, 1) * rows + np.arange(rows), axis=0)
        np.subtract(values, differences, out=differences)
        signs = differences.reshape(-1, size) @ projection >= 0
        hashes = signs.astype(np.float32) @ 2 ** np.arange(projection.shape[1], dtype=np.float32)
    return Formations(
        chosen.transpose(1, 0, 2),
        np.sqrt(np.take_along_axis(squares, columns, axis=-1)).transpose(1, 0, 2),
        hashes.astype(np.int64).reshape(-1, agents, rows).T,
    )


def _select_partner_columns(squares: NDArray[np.float32], partners: Partners) -> NDArray[np.intp]:
    """Return the `partners`' indices on the last axis of the squared distances `squares` [agents, rows, teammates]."""
    if partners == "all" or squares.shape[-1] == 1:
        return np.broadcast_to(np.arange(squares.shape[-1]), squares.shape)
    functions = {"max": [np.argmax], "min": [np.argmin], "maxmin": [np.argmax, np.argmin]}[partners]
    return np.stack([function(squares, axis=-1) for function in functions], axis=-1)


def round_half_up(values: NDArray[Any], decimals: int) -> NDArray[np.int64]:
    """Round `values` to `decimals` as the paper does (halves go up), in units of the last decimal kept."""
    return np.floor(values.astype(np.float64) * 10.0**decimals + 0.5).astype(np.int64)


def hash_cells(cells: NDArray[np.int64], tags: int | NDArray[np.int64]) -> NDArray[np.uint64]:
    """Return a 64-bit key per vector on the last axis of `cells`. Keys with different `tags` can share a table."""
    multipliers = _get_multipliers(1 + cells.shape[-1])
    keys: NDArray[np.uint64] = cells.view(np.uint64) @ multipliers[1:]
    return keys + np.array(tags, np.uint64, ndmin=1) * multipliers[0]


@cache
def _get_multipliers(length: int) -> NDArray[np.uint64]:
    return np.frombuffer(np.random.RandomState(0).bytes(8 * length), "<u8") | np.uint64(1)


def list_resolutions(settings: FoxSettings) -> tuple[Resolution, ...]:
    resolutions = ANCHORED_RESOLUTIONS if settings.is_anchored else RESOLUTIONS
    return resolutions if settings.resolution is None else (resolutions[settings.resolution],)


def count_resolutions(settings: FoxSettings) -> int:
    """Return how many formation keys each record has."""
    return len(list_resolutions(settings)) if settings.decimals is None else 1


def build_position_projection(seed: int, observation_size: int) -> NDArray[np.float32]:
    """Return a count sketch: each feature is added to one coordinate, with a random sign. A few features stay apart."""
    features, coordinate_count = np.arange(observation_size), min(observation_size, _POSITION_SIZE)
    projection = np.zeros((observation_size, coordinate_count), np.float32)
    projection[features, features % coordinate_count] = np.sign(build_simhash_projection(seed, observation_size, 1))[
        :, 0
    ]
    return projection


class FormationEncoder:
    """Writes the record fields of `method`, one of COUNT_METHODS.

    `keys` holds the formation's key at each resolution, then a baseline's keys. Only F-Net needs the formations.
    With `fox.anchor`, the learner derives the baseline's keys from `positions`.
    """

    def __init__(self, spec: EnvSpec, settings: FoxSettings, *, method: str, seed: int) -> None:
        self._method, self._settings = method, settings
        self._stores_formations = method == "fox" and settings.has_networks
        uses_hashes = self._stores_formations or not settings.is_anchored
        self._projection = build_simhash_projection(seed, spec.observation_size, settings.hash_bits * uses_hashes)
        self._chunk_rows = max(1, _CHUNK_VALUES // (spec.agents * spec.observation_size))
        self._resolution_levels = list_resolutions(settings)
        self._resolution_count = count_resolutions(settings)
        baseline_key_count = {"fox": 0, "joint-count": 1, "individual-count": spec.agents}[method]
        key_count = self._resolution_count + (0 if settings.is_anchored else baseline_key_count)
        self.fields = [RecordField("keys", "<u8", (key_count,), on_host=True)]
        if settings.is_anchored:
            self._position_projection = build_position_projection(seed, spec.observation_size)
            position_shape = (spec.agents, self._position_projection.shape[1])
            self.fields.append(RecordField("positions", "<f4", position_shape, on_host=True))
        if self._stores_formations:
            shape = (spec.agents, count_partners(spec.agents, settings.partners))
            self.fields += [
                RecordField("distances", "<f4", shape),
                RecordField("hashes", "<i2", shape),
                RecordField("partners", "u1", shape, bound=spec.agents),
            ]

    def write_features(self, records: Records) -> None:
        """Fill `fields` in `records`, in place, from their observations."""
        observations, settings, key_count = records["observations"], self._settings, self._resolution_count
        chunks = [
            compute_formations(observations[start : start + self._chunk_rows], settings.partners, self._projection)
            for start in range(0, len(records), self._chunk_rows)
        ]
        formations = Formations(*(np.concatenate(arrays) for arrays in zip(*chunks, strict=True)))
        records["keys"][:, :key_count] = self._compute_formation_keys(formations).T
        if settings.is_anchored:
            records["positions"] = observations.astype(np.float32) @ self._position_projection
        if self._stores_formations:
            for name, values in formations._asdict().items():
                records[name] = values
        if self._method == "fox" or settings.is_anchored:
            return
        cells = round_half_up(observations, _BASELINE_DECIMALS if settings.decimals is None else settings.decimals)
        if self._method == "joint-count":
            cells = cells.reshape(len(records), 1, -1)
        records["keys"][:, key_count:] = hash_cells(cells, key_count + np.arange(cells.shape[1]))

    def _compute_formation_keys(self, formations: Formations) -> NDArray[np.uint64]:
        """Return [resolutions, rows]."""
        # As [values, rows], so that every operation's inner loop is long.
        distances, hashes = (
            np.ascontiguousarray(values.reshape(len(values), -1).T)
            for values in (formations.distances, formations.hashes)
        )
        if self._settings.decimals is not None:
            return hash_cells(np.vstack([round_half_up(distances, self._settings.decimals), hashes]).T, 0)[None]
        by_agent = distances.reshape(*formations.distances.shape[1:], -1)
        team_distances = np.stack([by_agent.min(axis=1), by_agent.max(axis=1)], axis=1).mean(axis=0)
        agent_logs, team_logs = (
            np.log2(np.maximum(values.astype(np.float64), 2.0**-40)) for values in (distances, team_distances)
        )
        keys = np.empty((len(self._resolution_levels), distances.shape[1]), np.uint64)
        for level, (bins, bits, whole_team, _) in enumerate(self._resolution_levels):
            # The offset keeps whole numbers and their square roots, common on grids, away from the bins' edges.
            cells = np.floor((team_logs if whole_team else agent_logs) * bins + 0.25).astype(np.int64)
            keys[level] = hash_cells((np.vstack([cells, hashes & (2**bits - 1)]) if bits else cells).T, level)
        return keys
