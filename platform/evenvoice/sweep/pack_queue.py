"""Which packs a sweep has yet to train, and what becomes of a pack when its training goes wrong.

Membership is saved, since a checkpoint belongs to a pack and a pack's size changes rounding.
"""

import uuid
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from evenvoice.emotion.space import EmotionTrial
from evenvoice.results.folder import PACKS, RunFolder
from evenvoice.store.atomic import write_bytes, write_text
from evenvoice.store.digests import digest
from evenvoice.store.visibility import exists
from evenvoice.sweep.packing import balance
from evenvoice.sweep.plan import Plan
from evenvoice.sweep.study import Pack

# A worker that ends with its node is rarely at fault, but work can take a node down.
_MOST_PARDONS = 3
# Where the emotion packs rank among the codes. A dearer code that came last would leave workers idle.
_EMOTION_COST = 4
KEPT_DYING = "its worker kept dying, perhaps for lack of memory; Ray's logs give the cause"


class _Membership(BaseModel):
    format: Literal[1] = 1
    workers: int = 0
    packs: dict[str, list[str]] = {}


@dataclass
class QueuedPack:
    keys: list[str]
    checkpoint: Path
    needs_whole_gpu: bool = False
    checkpoint_time: int = 0
    """As it was when the pack was last taken."""
    pardons: int = 0
    """How often a lost node has excused its deaths since it last advanced."""

    def saved_at(self) -> int:
        return self.checkpoint.stat().st_mtime_ns if exists(self.checkpoint) else 0


class PackQueue:
    def __init__(
        self, plan: Plan, pending: Collection[str], folder: RunFolder, workers: int, name: str = ""
    ) -> None:
        """A study's queue has a `name`, which keeps its files apart from those of the grid."""
        self._folder, self._home = folder, folder.path / PACKS / name
        self._settings = {trial.key: settings for settings, trial in plan.trials.items()}
        self._trials = {trial.key: trial for trial in plan.trials.values()}
        self._saved = _Membership(workers=workers)
        self._redone: set[str] = set()
        self.unsettled = set(pending)
        """The trials that have neither finished nor failed, as far as ended packs show."""
        self.failures: dict[str, str] = {}
        """The reason of each trial that has failed, by its key."""
        self.mark = self._home / f"{uuid.uuid4().hex}.mark"
        """A worker that cannot see this file is off the shared volume, or outlived an earlier job."""

        emotion = list(self._resumed(set(pending), workers))
        left = set(pending).difference(*(pack.keys for pack in emotion))
        keys = [[plan.trials[one].key for one in pack] for pack in plan.emotion_packs]
        emotion += map(
            self._pack, balance([part for own in _among(keys, left) for part in self._parts(own)], workers)
        )
        codes = _among([[plan.trials[one].key for one in pack] for pack in plan.code_packs], left)
        packs = [*sorted(emotion, key=lambda pack: -len(pack.keys)), *map(self._pack, codes)]
        # The dearest packs start first, and the short ones fill the gaps that those leave.
        self.waiting = deque(sorted(packs, key=self._cost, reverse=True))
        for leftover in set(self._home.glob("*.*")) - {pack.checkpoint for pack in emotion}:
            if leftover.name != "packs.json":
                leftover.unlink(missing_ok=True)
        self._save(emotion)
        write_text(self.mark, "")

    def add(self, members: Pack) -> None:
        self._settings |= {trial.key: settings for settings, trial in members.items()}
        self._trials |= {trial.key: trial for trial in members.values()}
        self.waiting.extend(
            packs := list(map(self._pack, self._parts([one.key for one in members.values()])))
        )
        self.unsettled.update(*map(self._open, packs))
        self._save(packs)

    def _cost(self, pack: QueuedPack) -> float:
        members = map(self._settings.__getitem__, pack.keys)
        return max(_EMOTION_COST if isinstance(one, EmotionTrial) else one.cost for one in members)

    def members(self, pack: QueuedPack) -> Pack:
        return {self._settings[key]: self._trials[key] for key in pack.keys}

    def take(self) -> QueuedPack:
        pack = self.waiting.popleft()
        pack.checkpoint_time = pack.saved_at()
        return pack

    def ended(self, pack: QueuedPack, failures: Mapping[str, str], finished: Iterable[str] = ()) -> None:
        """`finished` names the trials that the worker saw in the run folder."""
        for key in finished:
            self._folder.wait_for(self._trials[key])
        self.failures |= {key: failures[key] for key in self._open(pack) if key in failures}
        pack.checkpoint.unlink(missing_ok=True)
        # These had left the pack before its checkpoint, and their outcome has since been lost.
        lost = self._open(pack)
        self.failures |= {key: "its worker left no result" for key in lost if key in self._redone}
        again = [key for key in lost if key not in self._redone]
        self.unsettled -= set(pack.keys) - set(again)
        if again:
            self._redone.update(again)
            self.waiting.append(self._pack(again))

    def stopped(self, pack: QueuedPack) -> list[str]:
        """A scheduler has ended the pack. Returns the trials that had not finished by then."""
        unfinished = self._open(pack)
        self.unsettled -= set(pack.keys)
        pack.checkpoint.unlink(missing_ok=True)
        return unfinished

    def failed(self, pack: QueuedPack, reason: str) -> None:
        self.ended(pack, dict.fromkeys(self._open(pack), reason))

    def ran_out_of_memory(self, pack: QueuedPack, reason: str, had_whole_gpu: bool) -> None:
        """A lone model fails only after it has had a GPU to itself."""
        if len(pack.keys) > 1:
            self._split(pack)
        elif had_whole_gpu:
            self.failed(pack, f"it ran out of memory alone; lower emotion.batch_size ({reason})")
        else:
            pack.needs_whole_gpu = True
            self.waiting.appendleft(pack)

    def kept_dying(self, pack: QueuedPack, lost_a_node: bool) -> None:
        """Its retries are spent. The system kills a process that takes too much memory, so it is split."""
        has_advanced = pack.saved_at() != pack.checkpoint_time
        pack.pardons = 0 if has_advanced else pack.pardons + 1
        if not self._open(pack):
            self.ended(pack, {})
        elif has_advanced or (lost_a_node and pack.pardons <= _MOST_PARDONS):
            self.waiting.appendleft(pack)
        elif len(pack.keys) > 1:
            self._split(pack)
        else:
            self.failed(pack, KEPT_DYING)

    def _resumed(self, pending: set[str], workers: int) -> Iterable[QueuedPack]:
        """The earlier job's packs. Those that have no checkpoint are cut afresh for other workers."""
        earlier = _Membership()
        with suppress(FileNotFoundError, ValidationError):
            earlier = _Membership.model_validate_json((self._home / "packs.json").read_bytes())
        for name, keys in earlier.packs.items():
            pack = QueuedPack([key for key in keys if key in self._trials], self._checkpoint(name))
            if pending.intersection(keys) and (earlier.workers == workers or exists(pack.checkpoint)):
                yield pack

    def _parts(self, keys: list[str]) -> list[list[str]]:
        """Models that tune an encoder have no work to share, and each takes much memory."""
        first = self._settings[keys[0]]
        return [[key] for key in keys] if isinstance(first, EmotionTrial) and first.tunes_encoder else [keys]

    def _split(self, pack: QueuedPack) -> None:
        """Both halves go on from the checkpoint."""
        halves = [self._pack(pack.keys[half::2]) for half in (0, 1)]
        for half in halves:
            if exists(pack.checkpoint):
                write_bytes(half.checkpoint, pack.checkpoint.read_bytes())
        if self._saved.packs.pop(pack.checkpoint.stem, None):
            self._save(halves)
        pack.checkpoint.unlink(missing_ok=True)
        self.waiting.extendleft(half for half in halves[::-1] if self._open(half))
        self.unsettled -= set(pack.keys) - set(self._open(pack))

    def _save(self, added: list[QueuedPack]) -> None:
        going = {name: keys for name, keys in self._saved.packs.items() if self.unsettled.intersection(keys)}
        self._saved.packs = going | {pack.checkpoint.stem: pack.keys for pack in added}
        write_text(self._home / "packs.json", self._saved.model_dump_json())

    def _open(self, pack: QueuedPack) -> list[str]:
        unfinished = (key for key in pack.keys if not self._folder.is_finished(self._trials[key]))
        return [key for key in unfinished if key not in self.failures]

    def _pack(self, keys: list[str]) -> QueuedPack:
        return QueuedPack(keys, self._checkpoint(digest(keys)[:16]))

    def _checkpoint(self, name: str) -> Path:
        return self._home / f"{Path(name).name}.safetensors"


def _among(packs: list[list[str]], wanted: set[str]) -> list[list[str]]:
    return [rest for pack in packs if (rest := [key for key in pack if key in wanted])]
