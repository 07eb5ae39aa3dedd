"""Takes the distributions out of a search space, so that the rest can be checked like any other."""

import copy
import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from evenvoice.errors import UserError
from evenvoice.sweep.distributions import KINDS, LAYERS, Distribution, as_setting

_OPTIONS = "emotion.head_options"
_ONLY_IN_TUNE = ("randn", "qrandn", "qloguniform", "qlograndint", "grid_search", "sample_from")
_COMPARED = ("emotion.variants", "emotion.head", "emotion.precision", "codes.methods", "codes.bits")
_JUDGING = ("scales", "shares", "fixed_share", "metrics", "min_group_clips", "ccc_share")
_SHARES_OF_DEPTH = 200


def distributions_in(content: Mapping[str, Any], source: object) -> dict[str, Distribution]:
    """Each distribution, under its key with dots."""
    found = {}
    for key, kind, given in _candidates(content, ""):
        try:
            found[key] = _read(key, kind, given)
        except ValueError as error:
            raise UserError(f"In the search space {source}:\n  {key}: {error}") from error
    return found


def probed(content: Mapping[str, Any], distributions: Mapping[str, Distribution]) -> Iterator[dict[str, Any]]:
    """Copies of the space that are all valid only if every draw is. The last stands in for the draws.

    It has each key's largest value and every set of layers, so all that a draw needs is extracted.
    """
    stand_ins = {key: _stand_in(key, own) for key, own in distributions.items()}
    for key, distribution in distributions.items():
        for value in distribution.probes():
            yield with_values(content, stand_ins | {key: as_setting(key, value)})
    yield with_values(content, stand_ins)


def with_values(content: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    changed = dict(content)
    for key, value in values.items():
        *sections, name = key.split(".")
        place = changed
        for section in sections:
            place[section] = copy.copy(place[section])
            place = place[section]
        place[name] = value
    return changed


def _candidates(content: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str, Any]]:
    for name, value in content.items():
        if not isinstance(value, dict):
            continue
        key, kind = f"{prefix}{name}", str(next(iter(value), ""))
        is_like_one = kind in _ONLY_IN_TUNE or difflib.get_close_matches(kind, KINDS, cutoff=0.75)
        if len(value) == 1 and is_like_one and key != _OPTIONS:
            yield key, kind, value[kind]
        elif not prefix or key == _OPTIONS:
            yield from _candidates(value, f"{key}.")


def _read(key: str, kind: str, given: object) -> Distribution:
    if kind not in KINDS:
        raise ValueError(f"there is no distribution {kind}. Choose from {', '.join(KINDS)}, or give a list")
    if key in _COMPARED:
        raise ValueError("it says what is compared, so it takes no distribution")
    if key.removeprefix("emotion.") in _JUDGING:
        raise ValueError("all trials are judged by it, so it takes no distribution")
    if key != LAYERS and not key.startswith(("emotion.", "codes.")):
        raise ValueError(f"only {LAYERS} and the keys of emotion and codes take a distribution")
    distribution = Distribution.read(kind, given)
    takes_lists = key == LAYERS or key.startswith(_OPTIONS)
    if not takes_lists and any(isinstance(one, list | tuple) for one in distribution.arguments):
        raise ValueError("each choice must be one value, not a list")
    return distribution


def _stand_in(key: str, distribution: Distribution) -> Any:
    if key == LAYERS:
        shares = (step / _SHARES_OF_DEPTH for step in range(_SHARES_OF_DEPTH + 1))
        layers = (tuple(as_setting(key, distribution.at(share))[0]) for share in shares)
        return list({repr(one): one for one in layers}.values())
    return as_setting(key, distribution.probes()[-1])
