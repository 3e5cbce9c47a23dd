"""Translation of EPyMARL's IPPO and MAPPO settings."""

from typing import Any

from foxfleet.pymarl.source import SourceConfig
from foxfleet_core.config.pymarl_names import SETTING_BY_PYMARL_KEY
from foxfleet_core.errors import FoxfleetError

PPO_LEARNER = "ppo_learner"
PPO_CHECKED_KEYS: dict[str, tuple[tuple[Any, ...], str]] = {
    "agent_output_type": (("pi_logits",), "agents output logits"),
    "action_selector": (("soft_policies",), "actions are sampled from the softmax"),
    "mask_before_softmax": ((True,), "unavailable actions are masked before the softmax"),
    "standardise_rewards": ((False,), "rewards are scaled and not shifted, and advantages are standardized"),
    "standardise_returns": ((True,), "the critic's targets are always normalized"),
    "obs_individual_obs": ((False,), "the critic reads each agent's own observation only"),
    "add_value_last_step": ((True,), "a truncated episode bootstraps from its final observation"),
    "target_update_interval_or_tau": ((), "the critic has no target network"),
}
"""The values that foxfleet implements, and the reason to report for any other."""
_ALGORITHM_BY_CRITIC = {"ac_critic": "ippo", "ac_critic_ns": "ippo", "cv_critic": "mappo", "cv_critic_ns": "mappo"}
_PPO_SETTINGS = {
    "lr": "ppo.learning_rate",
    "epochs": "ppo.epochs",
    "eps_clip": "ppo.clip_coef",
    "entropy_coef": "ppo.entropy_coef",
    "hidden_dim": "ppo.critic_hidden",
}
_REPLAY_KEYS = ("lr", "batch_size", "buffer_size", "epsilon_start", "epsilon_finish", "epsilon_anneal_time")


def translate_ppo(source: SourceConfig) -> dict[str, Any]:
    """Return dotted settings. An iteration collects `batch_size_run` episodes, and each epoch is one gradient step."""
    critic = source.consume("critic_type")
    if not isinstance(critic, str) or critic not in _ALGORITHM_BY_CRITIC:
        supported = ", ".join(_ALGORITHM_BY_CRITIC)
        raise FoxfleetError(f"critic_type: {critic!r} is not supported; the supported ones are EPyMARL's {supported}")
    if critic.endswith("_ns"):
        source.unsupported["critic_type"] = "the agents share one critic"
    num_envs = source.consume_positive("batch_size_run")
    for key in ("batch_size", "buffer_size"):
        source.check_supported(key, [num_envs], f"a batch is batch_size_run ({num_envs}) episodes, each used once")
    for key, (supported_values, reason) in PPO_CHECKED_KEYS.items():
        source.check_supported(key, supported_values, reason)
    settings = {"algorithm": _ALGORITHM_BY_CRITIC[critic], "actor.games": num_envs}
    settings |= {"ppo.batch_steps": 1, "ppo.minibatches": 1} | source.map_keys(_PPO_SETTINGS)
    settings |= source.map_keys({key: name for key, name in SETTING_BY_PYMARL_KEY.items() if key not in _REPLAY_KEYS})
    if "q_nstep" in source.values:
        settings["ppo.gae_lambda"] = max(0, 1 - 1 / source.consume_positive("q_nstep"))
        source.unsupported["q_nstep"] = "advantages are GAE, whose ppo.gae_lambda is set to the same mean horizon"
    source.ignore("optim_alpha", "optim_eps")
    source.notes.append("evaluation is greedy; EPyMARL samples the policy's actions in its tests too")
    return settings
