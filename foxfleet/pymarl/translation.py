"""Translation of PyMARL's algorithm settings to foxfleet's. Where the forks differ, it follows each fork's code."""

import math
from typing import Any

from foxfleet.pymarl.environments import translate_environment
from foxfleet.pymarl.names import NON_LEARNING_KEYS
from foxfleet.pymarl.ppo import PPO_CHECKED_KEYS, PPO_LEARNER, translate_ppo
from foxfleet.pymarl.source import SourceConfig
from foxfleet.pymarl.validation import validate_imported_settings
from foxfleet_core.config.loading import expand_dotted_keys, merge_settings
from foxfleet_core.config.pymarl_names import PYMARL_MIXERS, SETTING_BY_PYMARL_KEY
from foxfleet_core.errors import FoxfleetError

_LEARNERS = ("q_learner", "nq_learner", "dmaq_qatten_learner", "FOX_QMIX", PPO_LEARNER)
_SHARED_GRU_NAMES = {"mac": ("basic_mac", "n_mac"), "agent": ("rnn", "n_rnn")}
_UNSHARED_GRU_NAMES = {"mac": ("non_shared_mac",), "agent": ("rnn_ns",)}
_DISABLED = (False, None, "")
# Keys that foxfleet has no setting for: the values that it implements, and the reason to report for any other.
_FIXED_KEYS: dict[str, tuple[tuple[Any, ...], str]] = {
    "runner": (("episode", "parallel"), "actors collect whole episodes"),
    "run": (("default",), "there is one training loop"),
    "use_rnn": ((True,), "agents always have a GRU"),
    "agent_output_type": (("q",), "agents output Q-values"),
    "action_selector": (("epsilon_greedy",), "exploration is epsilon-greedy"),
    "obs_last_action": ((True,), "the agent's input always includes its last action"),
    "test_greedy": ((True,), "evaluation is always greedy"),
    "evaluation_epsilon": ((0,), "evaluation is always greedy"),
    "truncation_as_termination": (_DISABLED, "a truncated episode bootstraps from its final observation"),
    "standardise_rewards": (_DISABLED, "rewards are not normalized; learner.reward_scale multiplies them"),
    "standardise_returns": (_DISABLED, "returns are not normalized"),
    "q_lambda": (_DISABLED, "targets are TD(lambda)"),
    "n_step": ((1,), "targets are TD(lambda); see learner.td_lambda"),
    "use_layer_norm": (_DISABLED, "agent.layer_norm normalizes the GRU's input, and this key its output"),
    "use_orthogonal": (_DISABLED, "layers use torch's default initialization"),
    "hyper_initialization_nonzeros": ((0,), "layers use torch's default initialization"),
    "skip_connections": (_DISABLED, "QMIX has no skip connections"),
    "gated": (_DISABLED, "the mixer has no gate"),
    "weight_decay": ((0,), "there is no weight decay"),
    "checkpoint_path": (_DISABLED, "PyMARL's checkpoints cannot be loaded"),
    "evaluate": (_DISABLED, "use `foxfleet eval`"),
    "save_replay": (_DISABLED, "use `foxfleet watch`"),
    "render": (_DISABLED, "use `foxfleet watch`"),
    "is_batch_rl": (_DISABLED, "there is no offline training"),
    "is_save_buffer": (_DISABLED, "checkpoint.replay stores the buffer, for resuming only"),
}
_CRITIC_KEYS = ("critic_lr", "recurrent_critic", "add_value_last_step", "obs_individual_obs")
_HARDWARE_KEYS = ("device_num", "thread_num", "cpu_inference", "enable_parallel_computing")
_CONDITIONAL_KEYS = {
    "use_orthogonal": ("gain",),
    "use_per": ("per_alpha", "per_beta", "return_priority"),
    "checkpoint_path": ("load_step",),
    "is_save_buffer": ("save_buffer_size", "save_buffer_interval", "save_buffer_id"),
    "is_batch_rl": ("load_buffer_id", "is_from_start"),
}


def translate_config(source: SourceConfig, *, env_override: str | None = None) -> dict[str, Any]:
    """Return validated foxfleet settings for `source`, and record in `source` how each key was handled.

    `env_override` is a foxfleet env name that replaces the env of `source`.
    """
    learner, mixer = source.consume("learner"), source.consume("mixer")
    _validate_algorithm(source, learner, mixer)
    env_settings = translate_environment(source, env_override)
    dotted_settings = _translate_sharing(source) | _translate_exploration(source, learner)
    dotted_settings |= (
        translate_ppo(source) if learner == PPO_LEARNER else _translate_q_learning(source, learner, mixer)
    )
    dotted_settings |= {} if source.consume("use_cuda", True) else {"learner.device": "cpu"}
    if (seed := source.consume("seed")) is not None:
        dotted_settings["seed"] = seed
    for key, (supported_values, reason) in _FIXED_KEYS.items():
        if not (learner == PPO_LEARNER and key in PPO_CHECKED_KEYS):
            source.check_supported(key, supported_values, reason)
    for switch_key, keys in _CONDITIONAL_KEYS.items():
        source.ignore_unless_enabled(switch_key, *keys)
    source.ignore(*NON_LEARNING_KEYS, *_CRITIC_KEYS, *_HARDWARE_KEYS, "asn_hidden_size")
    # The paper preset disables foxfleet's own tuning, such as learning-rate decay.
    settings = merge_settings({"preset": "paper"}, env_settings, expand_dotted_keys(dotted_settings))
    validate_imported_settings(settings)
    return settings


def _validate_algorithm(source: SourceConfig, learner: Any, mixer: Any) -> None:
    if learner not in _LEARNERS:
        raise FoxfleetError(f"learner: {learner!r} is not supported; the supported ones are {', '.join(_LEARNERS)}")
    needs_no_mixer = mixer is None and learner in ("q_learner", PPO_LEARNER)
    if not needs_no_mixer and (not isinstance(mixer, str) or mixer not in PYMARL_MIXERS):
        raise FoxfleetError(f"mixer: {mixer!r} is not supported; the supported ones are {', '.join(PYMARL_MIXERS)}")
    if learner == "dmaq_qatten_learner" and "beta1" in source.values:  # CDS keeps the name of QPLEX's learner.
        raise FoxfleetError(
            "learner: dmaq_qatten_learner with beta1 is CDS, whose intrinsic reward is not supported; "
            "for plain QPLEX, use an environment file without beta1"
        )
    if not (common_reward := source.consume("common_reward", True)):
        raise FoxfleetError(f"common_reward: foxfleet needs one team reward, so it must be True, not {common_reward!r}")


def _translate_sharing(source: SourceConfig) -> dict[str, Any]:
    is_unshared = source.values.get("mac") in _UNSHARED_GRU_NAMES["mac"]
    for key, names in (_UNSHARED_GRU_NAMES if is_unshared else _SHARED_GRU_NAMES).items():
        if (name := source.consume(key, names[0])) not in names:
            raise FoxfleetError(
                f"{key}: {name!r} is not supported, because foxfleet's agents are GRU networks. "
                "To import the other settings with a shared one, pass --with mac=basic_mac --with agent=rnn"
            )
    return {"agent.shared": False} if is_unshared else {}


def _translate_q_learning(source: SourceConfig, learner: str, mixer: str | None) -> dict[str, Any]:
    settings = {"algorithm": "iql"} if mixer is None else _translate_mixing(source, learner, mixer)
    settings |= source.map_keys(SETTING_BY_PYMARL_KEY) | _translate_learning(source, learner)
    return settings | _translate_schedule(source) | _translate_priorities(source, learner)


def _translate_mixing(source: SourceConfig, learner: str, mixer: str) -> dict[str, Any]:
    if mixer == "qmix" and learner != "nq_learner":
        source.values.setdefault("hypernet_layers", 1)
        source.check_supported("hypernet_layers", [2], "QMIX's hypernetworks have two layers")
    else:
        source.ignore("hypernet_layers")
    if mixer != "dmaq":
        return {"mixer": PYMARL_MIXERS[mixer]}
    for key in ("is_minus_one", "weighted_head", "is_adv_attention", "is_stop_gradient"):
        source.check_supported(key, [True], "it is always enabled")
    source.values.setdefault("adv_hypernet_layers", 1)
    source.check_supported("adv_hypernet_layers", [2], "QPLEX's attention networks have two layers")
    hypernet_width = source.values.get("hypernet_embed")
    source.check_supported("adv_hypernet_embed", [hypernet_width], "mixing.hypernetwork sets both widths")
    source.notes.append("QPLEX's attention heads share their first layer; in the source, each has its own")
    return {"mixer": "qplex"} | source.map_keys({"num_kernel": "mixing.heads"})


def _translate_exploration(source: SourceConfig, learner: str) -> dict[str, Any]:
    if learner != "FOX_QMIX":
        return {"explore": "none"}
    source.ignore("predict_epoch", "ifaver", "ifaddobs", "beta")  # FoX's code reads none of these.
    for key in ("on_policy_batch", "ifon_sample"):
        source.check_supported(key, [], "F-Net trains on a subset of every batch; see fox.train_steps")
    source.notes.append("FoX's intrinsic rewards follow its paper wherever its code differs")
    names = {"beta1": "count_weight", "beta2": "awareness_weight", "round": "decimals", "predict_net_dim": "hidden"}
    return {"explore": "fox"} | source.map_keys({key: f"fox.{name}" for key, name in names.items()})


def _select_optimizer(source: SourceConfig, learner: str) -> str:
    """Forks reuse the names in `learner`, so the fork is identified by a key that only its learner requires."""
    if "target_update_interval_or_tau" in source.values:  # EPyMARL
        return "adam"
    if learner == "dmaq_qatten_learner" and "td_lambda" in source.values:
        source.notes.append("td_lambda is set, so this is taken to be PyMARL2's QPLEX learner, which uses Adam")
        return "adam"
    if learner == "dmaq_qatten_learner" and "optimizer" not in source.values:
        source.notes.append("td_lambda is not set, so this is taken to be the original QPLEX learner, with RMSprop")
    return "adam" if source.values.get("optimizer") == "adam" else "rmsprop"


def _translate_learning(source: SourceConfig, learner: str) -> dict[str, Any]:
    optimizer = _select_optimizer(source, learner)
    source.check_supported("optimizer", [optimizer], f"this learner uses {optimizer}")
    if optimizer == "adam":
        source.ignore("optim_alpha", "optim_eps")
    else:
        source.check_supported("optim_alpha", [0.99], "RMSprop's decay is 0.99")
        source.check_supported("optim_eps", [1e-5], "RMSprop's epsilon is 1e-5")
    if learner in ("nq_learner", "dmaq_qatten_learner"):
        td_lambda = source.consume("td_lambda", 0)
    else:
        td_lambda = 0
        source.check_supported("td_lambda", [0], f"{learner} uses one-step targets; see learner.td_lambda")
    settings = {
        "learner.optimiser": optimizer,
        "learner.td_lambda": td_lambda,
        "learner.double_q": learner == "nq_learner" or source.consume("double_q", True),
    }
    source.ignore("double_q")  # nq_learner does not read it.
    return settings


def _translate_schedule(source: SourceConfig) -> dict[str, Any]:
    """Each PyMARL iteration collects `batch_size_run` episodes, then makes one update.

    `num_circle` (QPLEX, FoX) multiplies the updates and the episode counter; `training_iters` (WQMIX) only the updates.
    """
    num_envs, batch_size = source.consume_positive("batch_size_run"), source.consume_positive("batch_size")
    circle_count = source.consume_positive("num_circle", 1)
    update_count = circle_count * source.consume_positive("training_iters", 1)
    source.check_supported("burn_in_period", [batch_size], f"updates start once replay holds {batch_size} episodes")
    settings = {"actor.games": num_envs, "replay.ratio": batch_size * update_count / num_envs}
    if "target_update_interval_or_tau" not in source.values:
        iteration_count = math.ceil(source.consume_positive("target_update_interval") / (num_envs * circle_count))
        return settings | {"learner.target": "copy", "learner.target_updates": iteration_count * update_count}
    interval_or_tau = source.consume_positive("target_update_interval_or_tau")
    if interval_or_tau > 1:
        return settings | {"learner.target": "copy", "learner.target_updates": math.ceil(interval_or_tau)}
    inverse_tau = round(1 / interval_or_tau)
    if not math.isclose(inverse_tau * interval_or_tau, 1):
        source.unsupported["target_update_interval_or_tau"] = f"tau is rounded to 1/{inverse_tau}"
    return settings | {"learner.target": "average", "learner.target_updates": inverse_tau}


def _translate_priorities(source: SourceConfig, learner: str) -> dict[str, Any]:
    settings: dict[str, Any] = {"replay.priority_exponent": 0}
    is_fox_football = str(source.values["env"]).startswith("academy_")
    if source.consume("use_per"):
        settings |= source.map_keys({"per_alpha": "replay.priority_exponent", "per_beta": "replay.importance_exponent"})
        source.check_supported("return_priority", _DISABLED, "priorities are computed from the TD error")
        source.notes.append("replay.importance_exponent is constant; PyMARL2 anneals per_beta to 1 over t_max")
    elif is_fox_football and "prior" in str(source.consume("name")):
        # FoX's football code enables prioritized replay by the run's name, and applies no importance weights.
        settings |= source.map_keys({"alpha": "replay.priority_exponent"}) | {"replay.importance_exponent": 0}
    if learner == "FOX_QMIX":
        source.ignore("alpha")
    return settings
