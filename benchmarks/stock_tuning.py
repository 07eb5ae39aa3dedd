"""The plain Tune script of benchmarks/tuning.py: the pooled head from stock parts, one model a trial.

It gets the care that its author could take: reused actors, standardised features in memory, fused AdamW, and
evenvoice's own batches and validation figures.
"""

import math
import tempfile

import numpy as np
import ray
import torch
from ray import tune
from ray.tune.search.optuna import OptunaSearch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import stock_head
from evenvoice.emotion.sampler import Sampler
from evenvoice.emotion.scoring import figures

_best_ccc = {}
"""By epoch. The one worker remembers it between trials, for the same score as evenvoice's."""


def train(config, features, data, recipe):
    from stock_tuning import _best_ccc

    torch.manual_seed(0)
    sampler = Sampler(recipe, len(data["train"].rows), data["train"].groups["speaker"])
    inputs, valid = (torch.from_numpy(features[name]) for name in ("train", "valid"))
    labels = torch.from_numpy(data["train"].labels.astype(np.float32))
    model = nn.Sequential(
        nn.Dropout(config["input_dropout"]),
        nn.Linear(inputs.shape[1], 64),
        nn.GELU(),
        nn.Dropout(config["dropout"]),
        nn.Linear(64, labels.shape[1]),
    )
    decay = 1 - 1 / (recipe.averaging_epochs * sampler.steps)
    averaged = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(decay)).eval()
    optimiser = torch.optim.AdamW(
        model.parameters(), config["learning_rate"], weight_decay=config["weight_decay"], fused=True
    )
    for epoch in range(1, recipe.epochs + 1):
        for rows in sampler.batches(epoch - 1):
            predictions = model(inputs[rows])
            loss = 1 - stock_head.mean_ccc(predictions, labels[rows])
            if epoch > 1:
                runs = predictions[: sampler.runs * sampler.run_length].unflatten(0, (sampler.runs, -1))
                loss = loss + config["lambda"] * 2 * (runs.mean(1) - runs.mean((0, 1))).abs().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            averaged.update_parameters(model)
        with torch.no_grad():
            scores = figures(averaged(valid).clamp(-1, 1).numpy()[:, None], data["valid"])
        ccc, unfairness = (float(scores[name].mean()) for name in ("ccc", "discrimination_speaker"))
        _best_ccc[epoch] = max(ccc, _best_ccc.get(epoch, -1), _best_ccc.get(epoch - 1, -1))
        score = min(ccc, recipe.ccc_share * _best_ccc[epoch]) - unfairness
        tune.report({"score": score, "finished": epoch == recipe.epochs})


def plain_script(data, recipe, ranges, seed, meter):
    """300 trials, under the searcher and the scheduler that `optuna` and `asha` stand for."""
    clips = np.concatenate(data.read_features(recipe.layers, True), dtype=np.float32)
    clips = (clips - clips[data.train.rows].mean(0)) / clips[data.train.rows].std(0).clip(1e-6)
    splits = {"train": data.train, "valid": data.valid}
    features = {name: clips[split.rows] for name, split in splits.items()}
    scheduler = tune.schedulers.ASHAScheduler(
        max_t=recipe.epochs, grace_period=math.ceil(recipe.epochs / 9), reduction_factor=3
    )
    ray.cloudpickle.register_pickle_by_value(stock_head)
    with tempfile.TemporaryDirectory() as storage:
        results = tune.Tuner(
            tune.with_parameters(train, features=features, data=splits, recipe=recipe),
            param_space={
                name: (tune.loguniform if low else tune.uniform)(low, high)
                for name, (low, high) in ranges.items()
            },
            tune_config=tune.TuneConfig(
                metric="score",
                mode="max",
                search_alg=OptunaSearch(seed=seed),
                scheduler=scheduler,
                num_samples=300,
                max_concurrent_trials=1,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=storage, verbose=0, callbacks=[meter]),
        ).fit()
    assert not results.errors, results.errors[0]
