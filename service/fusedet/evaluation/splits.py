"""Chooses among a dataset's splits, whose names vary: val, valid, val2017."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from fusedet.core.errors import FusedetError, quoted

_log = logging.getLogger(__name__)
_VARIANTS = re.compile(r"(?:(train|test)(?:ing)?|(val)(?:id|idation)?)(?:\d{4})?")


def canonical_split(name: str) -> str | None:
    """Returns "train", "val" or "test" if `name` is a variant of one, or else None."""
    found = _VARIANTS.fullmatch(name.lower())
    return (found[1] or found[2]) if found else None


def choose_split(names: Collection[str], wanted: str | None, where: Path) -> str:
    """Picks the wanted split. The default is val, or else the dataset's only split."""
    name = wanted or "val"
    if name in names:
        return name
    has_year = name[-1].isdigit()
    canonical = None if has_year else canonical_split(name)
    similar = [
        n
        for n in names
        if n.lower() == name.lower() or (canonical and canonical_split(n) == canonical)
    ]
    if len(similar) == 1:
        return similar[0]
    if not wanted and len(names) == 1:
        (only,) = names
        if canonical_split(only) == "train":
            _log.warning("%s has no val split. A model scores too well on what it learnt.", where)
        return only
    fix = f"With --split, choose from {', '.join(map(quoted, similar or names))}"
    raise FusedetError(
        f"{where} has {'more than one' if similar else 'no'} split {quoted(name)}. "
        f"{fix if names else 'Leave out --split'}."
    )
