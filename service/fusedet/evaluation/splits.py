"""Chooses among a dataset's splits, whose names vary: val, valid, val2017."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from fusedet.core.errors import FusedetError, quoted

_log = logging.getLogger(__name__)
_SPELLINGS = re.compile(r"(?:(train|test)(?:ing)?|(val)(?:id|idation)?)(?:\d{4})?")


def usual_name(name: str) -> str | None:
    """train, val or test, if `name` is a spelling of one."""
    found = _SPELLINGS.fullmatch(name.lower())
    return (found[1] or found[2]) if found else None


def choose_split(names: Collection[str], wanted: str | None, where: Path) -> str:
    """With none wanted, val or else the only one."""
    name = wanted or "val"
    if name in names:
        return name
    has_year = name[-1].isdigit()
    usual = None if has_year else usual_name(name)
    alike = [n for n in names if n.lower() == name.lower() or (usual and usual_name(n) == usual)]
    if len(alike) == 1:
        return alike[0]
    if not wanted and len(names) == 1:
        (only,) = names
        if usual_name(only) == "train":
            _log.warning("%s has no val split. A model scores too well on what it learnt.", where)
        return only
    fix = f"With --split, choose from {', '.join(map(quoted, alike or names))}"
    raise FusedetError(
        f"{where} has {'more than one' if alike else 'no'} split {quoted(name)}. "
        f"{fix if names else 'Leave out --split'}."
    )
