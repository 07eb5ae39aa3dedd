"""Simulated recording conditions: another voice, room, noise, microphone and level, drawn at random."""

from collections.abc import Callable, Collection
from itertools import count

import numpy as np

from evenvoice.corpora.perturbations import Band, Chain, Level, Noise, Perturbation, Resonance, Room, Speed

# A worker simulates each room once.
_ROOMS = 128
_CHANCE = 0.5


def _between(random: np.random.Generator, least: float, most: float) -> float:
    """Rounded, so that keys do not depend on a machine's last digits."""
    return round(random.uniform(least, most), 2)


def _on_log_scale(random: np.random.Generator, least: float, most: float) -> float:
    return round(least * (most / least) ** random.random(), 2)


def _voice(random: np.random.Generator) -> Perturbation:
    return Speed(_on_log_scale(random, 0.85, 1.18))


def _room(random: np.random.Generator) -> Perturbation:
    random = np.random.default_rng(random.integers(_ROOMS))
    metres = _between(random, 3, 9), _between(random, 3, 7), _between(random, 2.4, 3.5)
    speaker = tuple(_between(random, 1.1, side - 1.1) for side in metres)
    direction = random.standard_normal(3)
    step = _on_log_scale(random, 0.1, 1) * direction / np.linalg.norm(direction)
    return Room(metres, _between(random, 0.15, 0.6), speaker, tuple((speaker + step).round(2).tolist()))


def _noise(random: np.random.Generator) -> Perturbation:
    return Noise(_between(random, 5, 35), _between(random, -0.5, 2))


def _microphone(random: np.random.Generator) -> Perturbation:
    colours = [
        Resonance(_on_log_scale(random, 100, 7000), _between(random, -9, 9), _between(random, 1, 3))
        for _ in range(4)
    ]
    band = Band(_on_log_scale(random, 30, 400), _between(random, 3000, 7900), int(random.integers(1, 9)))
    return Chain((*colours, band) if random.random() < _CHANCE else tuple(colours))


def _level(random: np.random.Generator) -> Perturbation:
    return Level(_between(random, -15, 15))


KINDS: dict[str, Callable[[np.random.Generator], Perturbation]] = {
    "voice": _voice,
    "room": _room,
    "noise": _noise,
    "microphone": _microphone,
    "level": _level,
}
"""In the order in which a sound meets them."""


def condition(seed: int, kinds: Collection[str]) -> Chain:
    """Each of the kinds by an even chance, and at least one.

    A kind's draws do not depend on the other kinds, so a sweep with fewer kinds finds many copies stored.
    """
    for attempt in count():
        steps = []
        for place, (kind, draw) in enumerate(KINDS.items()):
            random = np.random.default_rng([seed, attempt, place])
            if kind in kinds and random.random() < _CHANCE:
                steps.append(draw(random))
        if steps:
            break
    return Chain(tuple(steps))
