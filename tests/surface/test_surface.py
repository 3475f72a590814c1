"""The public surface only grows, and only on purpose."""

import pytest

from tests.surface.snapshot import ADDED, CHANGED, RELEASED, collect, stored


@pytest.fixture(scope="module")
def surface(tmp_path_factory):
    return collect(tmp_path_factory.mktemp("surface"))


def fail_if_any(lines, advice):
    if lines:
        pytest.fail("\n  ".join([advice, *sorted(lines)]), pytrace=False)


@pytest.mark.parametrize("path", [RELEASED, ADDED], ids=["released", "added since"])
def test_nothing_is_gone(surface, path):
    fail_if_any(
        stored(path) - stored(CHANGED) - surface,
        f"These lines of {path.name} no longer hold. Users may rely on them, so restore them:",
    )


def test_only_real_changes_are_excused(surface):
    fail_if_any(
        stored(CHANGED) - (stored(RELEASED) - surface),
        f"These hold again, or were never released. Delete them from {CHANGED.name}:",
    )


def test_every_addition_is_recorded(surface):
    fail_if_any(
        surface - stored(RELEASED) - stored(ADDED),
        "These are new. If they are meant to be public, run `python -m tests.surface`:",
    )
