"""PyMARL key and task names, shared by the config importer and the reader of sacred runs."""

from collections.abc import Mapping
from typing import Any

from foxfleet_core.config.pymarl_names import FAMILY_BY_PYMARL_ENV

# Keys that configure logging, model saving and device placement. They have no effect on learning.
NON_LEARNING_KEYS = (
    "name",
    "label",
    "repeat_id",
    "hypergroup",
    "local_results_path",
    "runner_log_interval",
    "learner_log_interval",
    "use_tensorboard",
    "use_wandb",
    "wandb_team",
    "wandb_project",
    "wandb_mode",
    "wandb_save_model",
    "save_model",
    "save_model_interval",
    "buffer_cpu_only",
    "GPU",
)


def get_task_name(config: Mapping[str, Any]) -> str:
    """Return foxfleet's name for the task in `config`, or PyMARL's as `ENV:TASK` if foxfleet has no such env."""
    env, env_args = str(config["env"]), config.get("env_args") or {}
    task = env_args.get("map_name") or env_args.get("key")
    if env.startswith("academy_"):
        return f"grf:{env_args.get('env_name', env)}"
    family = FAMILY_BY_PYMARL_ENV.get(env, env)
    return family if task in (None, env) else f"{family}:{task}"
