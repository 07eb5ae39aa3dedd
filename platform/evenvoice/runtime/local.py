"""`ray=none`: the workers' tasks run one after another in this process, where a debugger reaches them."""

from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from evenvoice.emotion.checkpoint import Checkpoint
from evenvoice.errors import UserError, described
from evenvoice.extraction.shards import Extraction, Shard
from evenvoice.hardware import best_device, encoder_precision, is_out_of_memory
from evenvoice.progress import progress, say
from evenvoice.results.folder import RunFolder
from evenvoice.runtime.settings import RaySettings
from evenvoice.settings import EncoderPrecision
from evenvoice.sweep.listener import Epoch, Listener
from evenvoice.sweep.pack_queue import PackQueue
from evenvoice.sweep.pack_trainer import PackTrainer
from evenvoice.sweep.plan import Plan


class LocalBackend:
    """Gives the results of one Ray worker."""

    def precision(self, shards: list[Shard]) -> EncoderPrecision:
        return encoder_precision(best_device())

    def extract(self, extraction: Extraction, shards: list[Shard]) -> None:
        # transformers takes seconds to import, and a sweep on stored features does without it.
        from evenvoice.extraction.shard_writer import ShardWriter

        writer, done = ShardWriter(extraction, best_device()), 0
        with _one_thread(), progress("Extracting clips", sum(len(shard.clips) for shard in shards)) as show:
            for shard in shards:
                writer.write(shard)
                show(done := done + len(shard.clips))

    def train(
        self,
        plan: Plan,
        pending: set[str],
        folder: RunFolder,
        commit: str,
        listener: Listener,
    ) -> dict[str, str]:
        """Train the trials with these keys into the run folder. Returns the error of each that failed."""
        queue, trials = PackQueue(plan, pending, folder, workers=1), plan.by_key()
        trainer = PackTrainer(plan.emotion, plan.codes, folder, commit, best_device(needs_triton=True))

        def tell(epoch: Epoch) -> None:
            listener.on_epoch(epoch.of(queue.unsettled))

        with _one_thread():
            while queue.waiting:
                # A bar would redraw itself over a debugger's prompt.
                say(f"Training trials: {len(pending) - len(queue.unsettled)} of {len(pending)}")
                pack = queue.take()
                members = dict(trials[key] for key in pack.keys)
                checkpoint = Checkpoint(pack.checkpoint, RaySettings().checkpoint_seconds)
                listener.on_start([trial for trial in members.values() if trial.key in queue.unsettled])
                try:
                    queue.ended(pack, trainer.train(members, tell, checkpoint))
                except (UserError, OSError, BdbQuit):
                    raise
                except Exception as error:
                    if is_out_of_memory(error):
                        queue.ran_out_of_memory(pack, described(error), had_whole_gpu=True)
                    else:
                        queue.failed(pack, described(error))
                listener.on_end(list(members.values()))
        return queue.failures


@contextmanager
def _one_thread() -> Iterator[None]:
    """A worker has one core. More threads would add up sums in another order, and so round otherwise."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
