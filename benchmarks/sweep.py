"""The 31-trial sweep of the paper's head against stock modules, on synthetic frames of HuBERT-base's width.

    python benchmarks/sweep.py [--cores N]

Both sides are timed without start-up, with one process a core, or one process on a GPU. An epoch is 29 steps
and 1,476 validation clips, as in CREMA-D. On a GPU all 31 trials run for 20 epochs. On a CPU they run for
3 shortened epochs. The baseline runs a sample of steps on batches that are already padded and on the
device, scaled up to the same work with its cores perfectly balanced.
"""

import argparse
import multiprocessing
import os
import time

import numpy as np
import pandas as pd
import torch

from evenvoice.emotion.data import emotion_data
from evenvoice.emotion.space import EmotionSpace
from evenvoice.emotion.training import EmotionTrainer
from evenvoice.hardware import best_device
from evenvoice.runtime import KEEP_FREED_MEMORY
from evenvoice.sweep.packing import balance
from stock_head import StockHead, padded, predict, train_step

WIDTH, FRAMES_A_SECOND, BATCH = 768, 50, 128
VARIANTS = {"baseline": None} | {f"fair_{groups}": groups for groups in ("gender", "speaker", "cluster")}
LAMBDAS = [step / 20 for step in range(1, 11)]
DEVICE = best_device()
ON_GPU = DEVICE.type == "cuda"
EPOCHS = 20 if ON_GPU else 3
STEPS = 29 if ON_GPU else 4
VALID_CLIPS = round(1476 * STEPS / 29)


def synthetic_data(seconds):
    random = np.random.default_rng(0)
    splits = np.repeat(["train", "valid", "test"], [STEPS * BATCH, VALID_CLIPS, 64])
    clips = pd.DataFrame(random.uniform(-1, 1, (len(splits), 3)), columns=["valence", "arousal", "dominance"])
    order = np.arange(len(splits))
    clips = clips.assign(split=splits, speaker=order % 6, cluster=order % 5, gender=order % 2)
    lengths = (random.uniform(*seconds, len(splits)) * FRAMES_A_SECOND).astype(int)
    noise = random.standard_normal((20_000, WIDTH), np.float32).astype(np.float16)
    frames = [noise[random.integers(19_000) :][:length].copy() for length in lengths]
    return emotion_data(clips, lambda layers, pooled: frames, 32)


def clock():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def stock_seconds(frames, attention_dropout, steps, valid_clips):
    """One trial's epoch, scaled from batches of the first clips."""
    clips = [torch.from_numpy(clip).to(DEVICE).float() for clip in frames[: 3 * BATCH]]
    batches = [padded(clips[first : first + BATCH]) for first in range(0, len(clips), BATCH)]
    labels = torch.rand(BATCH, 3, device=DEVICE)
    model = StockHead(frames[0].shape[1], attention_dropout).to(DEVICE)
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3, weight_decay=1e-3, fused=True)
    for sample in (batches, batches * 40) if ON_GPU else (batches[:1], batches):
        start = clock()
        for batch in sample:
            train_step(model, optimiser, batch, labels, penalty=0.3)
        trained = clock()
        predict(model, sample)
    return ((trained - start) * steps + (clock() - trained) * valid_clips / BATCH) / len(sample)


def worker(seconds, queue, barrier, results):
    torch.set_num_threads(1)
    data = synthetic_data(seconds)
    warm_up = EmotionSpace(head="gru_transformer", epochs=1, min_epoch_steps=1).packs(
        {"baseline": None}, [(1,)], [0]
    )[0]
    trainer = EmotionTrainer(data, DEVICE)
    list(trainer.train(warm_up))
    barrier.wait()
    start = clock()
    for pack in iter(queue.get, None):
        list(trainer.train(pack))
    times = [clock() - start]
    for attention_dropout in True, False:
        barrier.wait()
        times.append(stock_seconds(data.read_features((1,), False), attention_dropout, STEPS, VALID_CLIPS))
    results.put(times)


def measure(seconds, workers):
    space = EmotionSpace(
        min_epoch_steps=1,
        head="gru_transformer",
        optimiser="adam",
        weight_decay=1e-3,
        epochs=EPOCHS,
        averaging_epochs=0,
        lambdas=LAMBDAS,
    )
    packs = balance(space.packs(VARIANTS, [(1,)], [0]), workers)
    context = multiprocessing.get_context("spawn")
    queue, barrier, results = context.Queue(), context.Barrier(workers), context.Queue()
    for pack in [*packs, *[None] * workers]:
        queue.put(pack)
    processes = [
        context.Process(target=worker, args=(seconds, queue, barrier, results)) for _ in range(workers)
    ]
    for process in processes:
        process.start()
    times = np.array([results.get(timeout=500) for _ in processes])
    ours = times[:, 0].max()
    stock, no_dropout = times[:, 1:].mean(0) * EPOCHS * 31 / workers
    print(
        f"clips of {seconds[0]}–{seconds[1]} s: evenvoice {ours:.1f} s; "
        f"stock {stock:.0f} s, {stock / ours:.1f}×; "
        f"stock without attention dropout {no_dropout:.0f} s, {no_dropout / ours:.1f}×",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=os.cpu_count())
    os.environ |= KEEP_FREED_MEMORY  # As in Ray's workers, and for both sides.
    workers = 1 if ON_GPU else parser.parse_args().cores
    print(torch.cuda.get_device_name() if ON_GPU else f"{workers} cores")
    for clip_seconds in (1.5, 4), (3, 11):
        measure(clip_seconds, workers)
