"""Writers of foxfleet and sacred run directories with given curves."""

import json

from foxfleet_core.config.loading import expand_dotted_keys, resolve_config
from foxfleet_core.run_directory import RunDirectory


def write_run(path, win_rates, settings=None, *, interval=1000, **metrics):
    """Write a run evaluated every `interval` steps and 10 seconds, with a return of 20 times each of `win_rates`."""
    path.mkdir(parents=True)
    directory = RunDirectory(path)
    directory.write_config(resolve_config(expand_dotted_keys(settings or {})))
    records = [
        {
            "env_steps": interval * (index + 1),
            "seconds": 10 * (index + 1),
            "eval_win_rate": win_rate,
            "eval_return": 20 * win_rate,
        }
        | {name: values[index] for name, values in metrics.items()}
        for index, win_rate in enumerate(win_rates)
    ]
    directory.metrics_path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_sacred_run(path, win_rates, *, with_timestamps=False, status="COMPLETED", info=None, **config):
    """Write a sacred run. `with_timestamps` fills metrics.json, and `info` overrides entries of info.json."""
    path.mkdir(parents=True)
    steps, returns = [1000 * (index + 1) for index in range(len(win_rates))], [20 * win_rate for win_rate in win_rates]
    encoded_returns = [{"dtype": "float64", "py/object": "numpy.float64", "value": value} for value in returns]
    timestamps = [f"2024-03-01T10:{index + 1:02}:00.000000" for index in range(len(win_rates))]
    logged = {"test_battle_won_mean": win_rates, "test_return_mean": encoded_returns}
    files = {
        "config": {"env": "sc2", "env_args": {"map_name": "3m"}, "name": "qmix", "mixer": "qmix", "seed": 1} | config,
        "run": {"start_time": "2024-03-01T10:00:00.000000", "status": status},
        "info": logged | {f"{name}_T": steps for name in logged} | (info or {}),
        "metrics": {
            name: {"steps": steps, "values": values, "timestamps": timestamps}
            for name, values in logged.items()
            if with_timestamps
        },
    }
    for name, content in files.items():
        (path / f"{name}.json").write_text(json.dumps(content))
    return path
