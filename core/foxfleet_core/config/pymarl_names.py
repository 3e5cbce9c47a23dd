"""PyMARL's names that have a direct equivalent in foxfleet. The config importer and error messages share them."""

SETTING_BY_PYMARL_KEY = {
    "t_max": "steps",
    "log_interval": "log_every_steps",
    "rnn_hidden_dim": "agent.hidden",
    "hidden_dim": "agent.hidden",
    "obs_agent_id": "agent.identity",
    "mixing_embed_dim": "mixing.embedding",
    "hypernet_embed": "mixing.hypernetwork",
    "lr": "learner.learning_rate",
    "gamma": "learner.gamma",
    "batch_size": "learner.batch_episodes",
    "grad_norm_clip": "learner.max_gradient_norm",
    "buffer_size": "replay.episodes",
    "epsilon_start": "epsilon.start",
    "epsilon_finish": "epsilon.end",
    "epsilon_anneal_time": "epsilon.steps",
    "test_interval": "eval.every_steps",
    "test_nepisode": "eval.episodes",
}
PYMARL_MIXERS = {"vdn": "vdn", "qmix": "qmix", "dmaq": "qplex"}
FAMILY_BY_PYMARL_ENV = {"sc2": "smac", "gfootball": "grf"}
