"""Search for the learning rate with Optuna, which stops the trials that fall behind.

usage: search_with_optuna.py [TRIALS [STEPS]]
"""

import sys

import optuna

import foxfleet

TRIAL_COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 12
STEPS = int(sys.argv[2]) if len(sys.argv) > 2 else 100_000
EVALUATION_STEPS = STEPS // 10


def run_trial(trial: optuna.Trial) -> float:
    def report_evaluation(record: dict[str, float]) -> None:
        if "eval_return" in record:
            # Trials evaluate at slightly different steps, and the pruner compares equal ones.
            trial.report(record["eval_return"], int(record["env_steps"] // EVALUATION_STEPS))
            if trial.should_prune():
                raise optuna.TrialPruned

    run = foxfleet.train(
        env="switch4",
        steps=STEPS,
        seed=100 + trial.number,
        learner={"learning_rate": trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True)},
        eval={"every_steps": EVALUATION_STEPS},
        out=f"runs/search/trial-{trial.number}",
        callback=report_evaluation,
        quiet=True,
    )
    return float(run.curve("eval_return").values[-1])


if __name__ == "__main__":
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=3)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(run_trial, n_trials=TRIAL_COUNT)
    print(f"Best: {study.best_params}, with a return of {study.best_value:.2f}")
