"""Every setting of a run. The values here are the base defaults; `presets` adjusts them for each family of tasks.

A stored run lacks the settings added since it was made, so a new setting's base default must keep the old behaviour.
"""

import re
from operator import attrgetter
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, model_validator

from foxfleet_core.config.algorithms import AlgorithmName, PpoSettings
from foxfleet_core.config.arguments import Arguments
from foxfleet_core.config.settings import Settings
from foxfleet_core.config.spelling import PLUGIN_KEYS, remove_separators
from foxfleet_core.config.suggestions import suggest_component
from foxfleet_core.env_families import find_env_family
from foxfleet_core.errors import format_suggestion

PLUGIN_PREFIX = "python:"


def _make_choice_validator(literal: Any, *, allow_plugin: bool = False) -> BeforeValidator:
    """Return a validator that accepts the values of `literal` in any case, and a plug-in name if `allow_plugin`."""
    choices = list(get_args(literal))

    def parse_choice(value: object) -> str:
        if allow_plugin and str(value).lower().startswith(PLUGIN_PREFIX):
            if str(value).count(":") != 2:
                raise ValueError(f"{value!r} is incomplete; write python:MODULE:CLASS")
            return PLUGIN_PREFIX + str(value)[len(PLUGIN_PREFIX) :]
        name = str(value).strip().lower().replace("_", "-")
        if name not in choices:
            suggestion = suggest_component(str(value), choices) if allow_plugin else format_suggestion(name, choices)
            raise ValueError(f"{value!r} is not known; {suggestion}")
        return name

    return BeforeValidator(parse_choice)


def _normalize_env_name(name: str) -> str:
    """Return `name` with its family in lower case. The task after the colon is case-sensitive."""
    family, colon, task = name.partition(":")
    normalized = re.sub(r"[_ ]", "-", family.strip().lower()) + colon + task.strip()
    return normalized if find_env_family(normalized) else name  # An error message quotes an unknown name as typed.


def _parse_byte_size(value: object) -> object:
    """Validate the whole of `value`. ByteSize ignores everything after the first number and word."""
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if size := re.fullmatch(r"(.{0,40}\d)\s*([A-Za-z]*)", str(value).strip()):
        number, unit = remove_separators(size[1]).replace("_", ""), size[2]
        if re.fullmatch(r"\d*\.?\d+([eE][-+]?\d\d?)?", number) and (unit or float(number).is_integer()):
            return f"{float(number):f}{unit}"
    raise ValueError(f"{value!r} is not a size; write a whole number of bytes, or a number and a unit such as 4GiB")


Mixer = Literal["vdn", "qmix", "qplex", "qpair", "qscan"]
EncoderName = Literal["auto", "mlp", "entity", "cnn"]
ExplorationMethod = Literal["fox", "none", "joint-count", "individual-count"]
Preset = Literal["tuned", "paper"]
Partners = Literal["max", "min", "maxmin", "all"]
Normalization = Literal["none", "nonpositive", "running-error", "return-range"]
OptimizerName = Literal["adam", "muon", "rmsprop"]
Precision = Literal["auto", "float32"]
TargetRule = Literal["copy", "average"]

Count = Annotated[int, Field(ge=1, le=2**53)]
Width = Annotated[int, Field(ge=1, le=8192)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]


class AgentSettings(Settings):
    encoder: Annotated[str, _make_choice_validator(EncoderName, allow_plugin=True)] = "mlp"
    """`mlp`, `entity`, `cnn`, a plug-in as `python:MODULE:CLASS`, or `auto`, which follows the env's layout."""
    shared: bool = True
    """Use one network for all agents."""
    hidden: Width = 64
    """Units in the input layer and the GRU."""
    identity: bool = True
    """Give each agent its index as an input."""
    layer_norm: bool = False
    """Normalize the input layer's units, before its ReLU."""
    dueling: bool = False
    """Add a value that all actions share. The head then also reads the GRU's input, and starts near 0."""


class MixingSettings(Settings):
    embedding: Width = 32
    """Width of QMIX's mixing layer, of QPAIR's pair network and of QSCAN's tokens."""
    hypernetwork: Width = 64
    """Hidden units of the networks that read the state."""
    heads: Width = 4
    """Attention heads of QPLEX and QSCAN."""
    layers: int = Field(default=1, ge=0, le=64)
    """QSCAN's self-attention layers."""
    subteam_size: Count | None = None
    """With `qscan`: enumerate the sub-teams of this size (QSCAN_k) instead of using attention."""
    suboptimal_weight: Annotated[float, Field(gt=0, le=1)] = 0.1
    """Dueling mixers: the loss's weight on a non-greedy joint action that did no better than the greedy one."""


class LearnerSettings(Settings):
    optimiser: Annotated[OptimizerName, _make_choice_validator(OptimizerName)] = "adam"
    """`adam`, `muon` (for matrices, with Adam for the rest) or `rmsprop` (decay 0.99, epsilon 1e-5)."""
    learning_rate: Positive = 1e-3
    """Learning rate of the agent network and the mixer."""
    decay_steps: Count | None = None
    """Environment steps over which `learning_rate` decays linearly to a tenth. If unset, it is constant."""
    batch_episodes: Annotated[int, Field(ge=1, le=65_536)] | None = 32
    """Episodes in each update. Setting it unsets a default `learner.batch_steps`."""
    batch_steps: Annotated[int, Field(ge=1, le=2**20)] | None = None
    """Steps in each update, as whole episodes and at least 4. Batches grow to this size from 128 steps."""
    gamma: Fraction = 0.99
    """Discount factor."""
    bonus_discount: Fraction = 0.0
    """Where most rewards are 0, gamma is lower by this fraction, which falls with the bonus (`fox.half_life`)."""
    td_lambda: Fraction = 0.6
    """Lambda of the TD(lambda) targets. 0 gives one-step targets."""
    double_q: bool = True
    """Choose the next action with the online network."""
    max_gradient_norm: Positive = 10.0
    """Gradients are clipped to this norm."""
    target: Annotated[TargetRule, _make_choice_validator(TargetRule)] = "copy"
    """`copy` the networks every `target_updates` updates, or `average` them at the rate 1 / `target_updates`."""
    target_updates: Count = 50
    """How many updates the target networks lag by."""
    reward_scale: Weight = 1.0
    """Multiplies the task's reward in training. Reported returns are unscaled. 0 leaves only exploration."""
    normalize_returns: bool = False
    """Also scale the reward so that a batch's returns span at most 10, and start Q_tot at their mean."""
    standardise: bool = False
    """Scale each feature of the observations and the state by its running mean and standard deviation."""
    skip_absent_agents: bool = False
    """Give the value 0 to an agent with a zero observation and one available action, such as a dead unit."""
    offset_rate: Fraction = 0.0
    """Fraction of each update's weighted mean TD error absorbed by a constant in Q_tot. For values far from 0."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """`auto` (CUDA if there is a GPU), `cpu`, `cuda` or `cuda:N`."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """CPU threads that process a large batch. By default one for each core, up to 4."""
    precision: Annotated[Precision, _make_choice_validator(Precision)] = "auto"
    """Precision of large CPU matmuls: `float32`, or `auto`, which is bfloat16 if the CPU has AVX-512 BF16."""
    cache_memory: Annotated[ByteSize, Field(ge=0, lt=2**63), BeforeValidator(_parse_byte_size)] | None = None
    """The most bytes of episodes cached on the device. By default 35% of a GPU's free memory, or 20% of the host's."""
    cuda_graphs: bool = True
    """On a GPU, run the GRU through Triton and replay most of each update as CUDA graphs."""


class ReplaySettings(Settings):
    ratio: Positive = 8.0
    """Sampled steps per collected step, over the whole fleet."""
    lead_steps: Count | None = None
    """Collected steps by which the actors may be ahead of the ratio. By default 2,000, growing with the fleet."""
    episodes: Count = 5000
    """Episodes kept, over all shards."""
    memory: Annotated[ByteSize, Field(gt=0, lt=2**63), BeforeValidator(_parse_byte_size)] = ByteSize(4 * 2**30)
    """Bytes of episodes kept, over all shards, such as `4GiB`. The tighter of the two limits applies."""
    priority_exponent: Fraction = 0.0
    """Sample episodes in proportion to their mean absolute TD error to this power. 0 is uniform."""
    importance_exponent: Fraction = 0.4
    """Exponent of the importance weights that correct for prioritized sampling."""
    prefetch: int = Field(default=2, ge=1, le=64)
    """Batches requested ahead of the learner."""


class EpsilonSettings(Settings):
    start: Fraction = 1.0
    """Each agent's initial probability of a random action."""
    end: Fraction = 0.05
    """The probability after `epsilon.steps`."""
    steps: Count = 100_000
    """Environment steps over which epsilon decays linearly."""
    hold: int = Field(default=1, ge=1, le=10_000)
    """Repeat each random action for 1 to this many steps. The fraction of random steps remains epsilon."""
    hold_threshold: Fraction = 0.0
    """Random actions are not repeated while epsilon is below this."""
    with_bonus: Fraction = 0.0
    """The minimum of epsilon until the bonus decays (`fox.half_life`). It falls with the bonus."""

    def compute_epsilon(self, env_steps: int, bonus_factor: float = 0) -> float:
        """Return epsilon after `env_steps` environment steps, while a decaying bonus is at `bonus_factor`."""
        scheduled = self.start + (self.end - self.start) * min(1.0, env_steps / self.steps)
        return max(scheduled, min(self.start, self.with_bonus) * bonus_factor)


class FoxSettings(Settings):
    partners: Annotated[Partners, _make_choice_validator(Partners)] = "maxmin"
    """Teammates in an agent's formation: the farthest (`max`), the nearest (`min`), `maxmin` or `all`."""
    decimals: Annotated[int, Field(ge=-3, le=6)] | None = None
    """l: decimals kept when counting. Unset, formations choose their own resolution and the baselines keep 1."""
    resolution: Annotated[int, Field(ge=0, le=7)] | None = None
    """Fix the resolution that formations would choose, from 0 (finest) to 7. Excludes `fox.decimals`."""
    hash_bits: int = Field(default=9, ge=0, le=15)
    """m: bits in the SimHash of a difference between observations."""
    count_weight: Weight = 0.01
    """beta1, the weight of the count reward (also for the two baselines). 0 ablates it."""
    feature_fraction: Fraction = 0.0
    """The fraction of `fox.count_weight` that rewards rare values of single state features instead."""
    awareness_weight: Weight = 0.01
    """beta2, the weight of the awareness reward. 0 ablates it."""
    normalise: Annotated[Normalization, _make_choice_validator(Normalization)] = "nonpositive"
    """How the rewards are shifted and scaled: `return-range`, `nonpositive`, `running-error` or `none`."""
    half_life: Count | None = None
    """Halve both rewards with every this many episodes whose return exceeds the lowest. Unset, they do not decay."""
    anchor: bool = False
    """Count where the team is, on a coarse grid, together with its formation. `fox.decimals` disables it."""
    count_slots: int = Field(default=2**22, ge=64, le=2**30)
    """Capacity of the count table, at 12 bytes a slot. When it is full, the rarest keys are evicted."""
    latent: Width = 16
    """Dimensions of z."""
    hidden: Width = 64
    """Units in each of the two hidden layers of F-Net's encoder and decoders."""
    learning_rate: Positive = 1e-3
    """Learning rate of F-Net, with Adam."""
    train_steps: Count = 256
    """Steps of each batch that F-Net trains on."""
    kl_weight: Weight = 0.001
    """Weight of the KL term, which is summed over z's dimensions."""
    flip_weight: Weight = 0.1
    """lambda_GF, the weight of the flipped reconstruction gradient. 0 ablates it."""
    draws: int = Field(default=1, ge=1, le=1000)
    """Samples from the prior for each latent that the awareness reward replaces."""
    formation_q: bool = True
    """Add Q_F(z) to each agent's values."""
    local_q: bool = True
    """Add a per-agent head to the shared one."""
    local_l1: Weight = 0.1
    """Weight of the L1 penalty on the local heads' values."""
    diagnostics: bool = True
    """Train F-Net for its metrics, even without the awareness reward, Q_F and the local heads."""

    @property
    def has_networks(self) -> bool:
        return self.diagnostics or self.awareness_weight > 0 or self.formation_q or self.local_q

    @property
    def is_anchored(self) -> bool:
        return self.anchor and self.decimals is None


class ActorSettings(Settings):
    games: int = Field(default=16, ge=1, le=65_536)
    """Envs that each actor steps with one policy call."""
    max_games: Annotated[int, Field(ge=1, le=65_536)] | None = None
    """While saturated actors are the bottleneck, their envs are doubled up to this number. Unset, they are not."""
    stall_seconds: Annotated[float, Field(ge=1, le=10**6)] = 300.0
    """Timeout for starting an actor's envs and for each step. When it expires, the actor exits and is restarted."""


class EvalSettings(Settings):
    every_steps: Count = 20_000
    """Steps between greedy evaluations."""
    episodes: int = Field(default=32, ge=1, le=1_000_000)
    """Episodes in each evaluation."""
    final_episodes: int = Field(default=100, ge=1, le=1_000_000)
    """Episodes in the final evaluation, which summary.json reports."""


class CheckpointSettings(Settings):
    every_seconds: Positive = 300.0
    """Maximum time between checkpoints."""
    every_steps: Count = 1_000_000
    """Maximum steps between checkpoints."""
    keep: Count = 3
    """Number of recent checkpoints kept."""
    replay: bool = True
    """Have the shards snapshot their episodes too, so that a resumed run keeps its buffer."""


class Config(Settings):
    env: Annotated[str, AfterValidator(_normalize_env_name)] = "switch4"
    """The task; `foxfleet envs` lists them."""
    env_args: Arguments = Field(default_factory=dict)
    """Arguments of the environment."""
    algorithm: Annotated[str, _make_choice_validator(AlgorithmName, allow_plugin=True)] = "q-learning"
    """`q-learning`, `iql`, `ippo`, `mappo`, or a plug-in as `python:MODULE:CLASS`."""
    algorithm_args: Arguments = Field(default_factory=dict)
    """Keyword arguments of a plug-in algorithm."""
    mixer: Annotated[str, _make_choice_validator(Mixer, allow_plugin=True)] = "qmix"
    """`vdn`, `qmix`, `qplex`, `qpair`, `qscan`, or a plug-in as `python:MODULE:CLASS`."""
    mixer_args: Arguments = Field(default_factory=dict)
    """Keyword arguments of a plug-in mixer."""
    explore: Annotated[str, _make_choice_validator(ExplorationMethod, allow_plugin=True)] = "fox"
    """`fox`, `none`, `joint-count`, `individual-count`, or a plug-in bonus as `python:MODULE:CLASS`."""
    explore_args: Arguments = Field(default_factory=dict)
    """Keyword arguments of a plug-in bonus."""
    encoder_args: Arguments = Field(default_factory=dict)
    """Keyword arguments of a plug-in `agent.encoder`."""
    preset: Annotated[Preset, _make_choice_validator(Preset)] = "tuned"
    """Source of unset values: `tuned` (foxfleet's) or `paper` (the published ones)."""
    steps: Count = 2_000_000
    """Environment steps to collect."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Seeds the networks, the environments, sampling and the SimHash."""
    actors: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Actor processes that `train` starts. By default it adds them, up to one a core, while the learner waits."""
    shards: int = Field(default=1, ge=1, le=64)
    """Replay processes that `train` starts."""
    deterministic: bool = False
    """Run the services in lock-step, so that a seed gives the same weights, bit for bit, on one machine."""
    log_every_steps: Count = 5000
    """Steps between the records of metrics.jsonl."""
    init_from: Annotated[str, Field(min_length=1)] | None = None
    """A run directory or checkpoint whose weights a new run starts from."""
    wandb_project: Annotated[str, Field(min_length=1)] | None = None
    """Also send the metrics to this Weights & Biases project."""
    agent: AgentSettings = AgentSettings()
    mixing: MixingSettings = MixingSettings()
    learner: LearnerSettings = LearnerSettings()
    ppo: PpoSettings = PpoSettings()
    replay: ReplaySettings = ReplaySettings()
    epsilon: EpsilonSettings = EpsilonSettings()
    fox: FoxSettings = FoxSettings()
    actor: ActorSettings = ActorSettings()
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if (self.learner.batch_episodes is None) == (self.learner.batch_steps is None):
            raise ValueError("set exactly one of learner.batch_episodes and learner.batch_steps, and the other to null")
        if self.replay.episodes < (self.learner.batch_episodes or 1):
            raise ValueError(
                f"replay.episodes ({self.replay.episodes}) is less than learner.batch_episodes "
                f"({self.learner.batch_episodes}), so the learner would never receive its first batch"
            )
        if self.deterministic and self.shards > 1:
            raise ValueError(f"a deterministic run has one shard, not {self.shards}")
        for key, arguments_key in PLUGIN_KEYS.items():
            name = attrgetter(key)(self)
            if key != "env" and getattr(self, arguments_key) and not name.startswith(PLUGIN_PREFIX):
                raise ValueError(f"{arguments_key} apply only to a plug-in class, but {key} is {name}")
        if self.fox.decimals is not None and self.fox.resolution is not None:
            raise ValueError("fox.decimals and fox.resolution both set the counting resolution; set one of them")
        if self.mixing.subteam_size is not None and self.mixer != "qscan":
            raise ValueError(f"mixing.subteam_size applies to the mixer qscan, not to {self.mixer}")
        if self.mixer == "qscan" and self.mixing.subteam_size is None and self.mixing.embedding % self.mixing.heads:
            raise ValueError(
                f"mixing.heads ({self.mixing.heads}) must divide mixing.embedding ({self.mixing.embedding})"
            )
        return self


GROUP_KEYS = tuple(key for key, field in Config.model_fields.items() if isinstance(field.default, Settings))
"""The top-level keys that hold a group of settings, such as `learner`."""
