"""Finds fonts that have a label's letters: the one in FUSEDET_FONT first, then installed ones."""

import contextlib
import functools
import itertools
import os
import unicodedata
from pathlib import Path

from PIL import ImageFont, features

from fusedet.core.errors import FusedetError

Font = ImageFont.FreeTypeFont
Run = tuple[str, str]  # some text, and the file of its font
BUILT_IN = ""  # in place of a file: Pillow's own font, which has little more than ASCII
_DEFAULT_FONT = "DejaVuSans.ttf"  # Pillow looks for it in the font folders.
_SUFFIXES = (".ttf", ".otf", ".ttc", ".otc")
_PROBE_SIZE, _NO_CHARACTER = 16, "\uffff"


def check_font(path: Path) -> None:
    try:
        path.open("rb").close()
    except OSError as error:
        raise FusedetError(f"Cannot read the font {path}: {error.strerror}.") from None
    try:
        Font(path, _PROBE_SIZE).getmask("a")
    except OSError as error:
        raise FusedetError(
            f"{path} is not a font that can be drawn at any size ({error}). "
            "Give a TrueType or OpenType file, such as a .ttf, .otf or .ttc."
        ) from None


def load_font(file: str, size: int, layout: ImageFont.Layout | None = None) -> Font:
    font = Font(file, size, layout_engine=layout) if file else ImageFont.load_default(size)
    assert isinstance(font, Font)
    return font


def split_by_font(text: str) -> list[Run] | None:
    """Splits text into runs of one font each, from left to right. None if it cannot be drawn."""
    if _would_be_backwards(text) or any(_font_with(letter) is None for letter in text):
        return None
    if (file := _font_with(text)) is not None:
        return [(text, file)]
    files: list[str] = []
    for letter in text:
        # Spaces and accents stay in the font of the letter before them.
        stays = files and not letter.isalnum() and _has(files[-1], letter)
        files.append(files[-1] if stays else _font_with(letter) or BUILT_IN)
    runs = [
        ("".join(letter for letter, _ in run), file)
        for file, run in itertools.groupby(zip(text, files, strict=True), lambda each: each[1])
    ]
    return runs[::-1] if _are_right_to_left(text)[:1] == [True] else runs


def why_not_drawn(text: str) -> str:
    """Explains to the user why `split_by_font` returned None."""
    if _would_be_backwards(text):
        return "Right-to-left text needs the FriBiDi library. Install it (libfribidi0 on Debian)."
    return "No font has its letters. Install one that has, or name its file in FUSEDET_FONT."


def _would_be_backwards(text: str) -> bool:
    return any(_are_right_to_left(text)) and not features.check("raqm")


def _are_right_to_left(text: str) -> list[bool]:
    """For each letter that has a direction, whether it is written from right to left."""
    return [
        direction != "L"
        for direction in map(unicodedata.bidirectional, text)
        if direction in ("L", "R", "AL")
    ]


@functools.cache
def _font_with(text: str) -> str | None:
    for find in _preferred_fonts, _installed_fonts:
        for file in find():
            if _has(file, text):
                return file
    return None


def _has(file: str, text: str) -> bool:
    """Whether a font has all the letters. It draws the same glyph for every one that it lacks."""
    try:
        font = load_font(file, _PROBE_SIZE, ImageFont.Layout.BASIC)
        missing = _glyph(font, _NO_CHARACTER)
        return all(_glyph(font, each) != missing for each in set(text) if not _is_invisible(each))
    except OSError:  # The font is damaged, or has only bitmaps of fixed sizes.
        return False


def _glyph(font: Font, letter: str) -> tuple[float, bytes]:
    return font.getlength(letter), bytes(font.getmask(letter))


def _is_invisible(letter: str) -> bool:
    return unicodedata.category(letter) == "Cf" or "\ufe00" <= letter <= "\ufe0f"


@functools.cache
def _preferred_fonts() -> list[str]:
    files = []
    if given := os.getenv("FUSEDET_FONT"):
        check_font(Path(given))
        files.append(given)
    with contextlib.suppress(OSError):
        files.append(str(ImageFont.truetype(_DEFAULT_FONT).path))
    return [*files, BUILT_IN]


@functools.cache
def _installed_fonts() -> list[str]:
    """Lists the fonts in the XDG font folders, with regular sans-serif ones first."""
    home = os.path.expanduser("~")
    shared = (os.getenv("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":")
    roots = [os.getenv("XDG_DATA_HOME") or f"{home}/.local/share", *filter(None, shared)]
    files = [
        os.path.join(folder, name)
        for top in (f"{home}/.fonts", *(f"{root}/fonts" for root in roots))
        for folder, _, names in os.walk(top)
        for name in names
        if name.lower().endswith(_SUFFIXES)
    ]
    return sorted(files, key=_font_rank)


def _font_rank(file: str) -> tuple[bool, bool, str]:
    name = os.path.basename(file).lower()
    is_styled = any(each in name for each in ("bold", "italic", "oblique", "light", "thin", "mono"))
    return is_styled, "sans" not in name, name
