"""Whether other models get more accuracy from the stored statistics than the pooled head does.

    python benchmarks/pooled_limits.py RUN KEY=VALUE...

RUN is a finished run with a baseline on several seeds, and the settings are that run's. The rivals are the
seeds' mean, and kernel ridge regression, whose settings validation chooses. Averaging and ridge both narrow
the predictions, which CCC punishes, so each row is also given with the spread that suits validation.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from evenvoice.config.space import load_space
from evenvoice.dataset.corpus import open_corpus
from evenvoice.metrics.agreement import ccc
from evenvoice.results.folder import RunFolder
from evenvoice.sweep.plan import plan_sweep

SPLITS = "valid", "test"


def stretched(predictions, labels):
    valid = predictions["valid"]
    factor = labels["valid"].std(0) / valid.std(0)
    return {name: (own - valid.mean(0)) * factor + valid.mean(0) for name, own in predictions.items()}


def accuracy(predictions, labels, split):
    return ccc(labels[split], predictions[split].clip(-1, 1)).mean()


def kernel_ridge(data, layers, labels):
    rows = torch.from_numpy(np.concatenate(data.read_features(layers, True)))
    train, targets = data.train.rows, torch.tensor(data.train.labels, dtype=torch.float32)
    rows = (rows - rows[train].mean(0)) / rows[train].std(0).clamp(min=1e-6)
    distances = torch.cdist(rows, rows[train]).square() / rows.shape[1]
    fits = []
    for gamma, ridge in product((0.15, 0.5), (0.15, 0.5)):
        kernel = (-gamma * distances).exp()
        factor = torch.linalg.cholesky(kernel[train] + ridge * torch.eye(len(train)))
        rated = (kernel @ torch.cholesky_solve(targets - targets.mean(0), factor) + targets.mean(0)).numpy()
        fits.append({name: rated[data.held_out[name].rows] for name in SPLITS})
    return max(fits, key=lambda fit: accuracy(stretched(fit, labels), labels, "valid"))


def main(run, *overrides):
    space, folder = load_space("default", overrides), RunFolder(Path(run))
    corpus = open_corpus(space.corpus_settings)
    usable = corpus.clips[corpus.extraction.problems(corpus.clips) == ""].reset_index(drop=True)
    data = plan_sweep(space.sweep_settings, corpus, usable).emotion
    labels = {name: data.held_out[name].labels for name in SPLITS}
    baselines = [trial for trial in folder.read_sweep().chosen("emotion") if trial.name == "baseline"]
    seeds = [{name: folder.arrays(one, "predictions")[name] for name in SPLITS} for one in baselines]
    ridge = kernel_ridge(data, corpus.layer_sets()[0], labels)

    def mean(*fits):
        return {name: np.mean([fit[name] for fit in fits], axis=0) for name in SPLITS}

    rivals = {
        "pooled head": seeds,
        "mean of its seeds": [mean(*seeds)],
        "kernel ridge": [ridge],
        "kernel ridge, all layers": [kernel_ridge(data, range(corpus.extraction.shape.depth + 1), labels)],
        "mean of the seeds and ridge": [mean(mean(*seeds), ridge)],
    }
    table = {
        name: {split: np.mean([accuracy(fit, labels, split) for fit in fits]) for split in SPLITS}
        | {
            f"{split}, stretched": np.mean([accuracy(stretched(fit, labels), labels, split) for fit in fits])
            for split in SPLITS
        }
        for name, fits in rivals.items()
    }
    print(pd.DataFrame(table).T.round(4).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
