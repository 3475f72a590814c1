import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from fusedet.core.errors import FusedetError
from fusedet.vision import drawing, fonts


def write_font(path, letters):
    """Each letter is a solid block, and the sign for a missing one a thin bar."""
    glyphs = {}
    for name, right in (".notdef", 150), ("block", 900):
        pen = TTGlyphPen(None)
        pen.moveTo((100, 0))
        for corner in (100, 700), (right, 700), (right, 0):
            pen.lineTo(corner)
        pen.closePath()
        glyphs[name] = pen.glyph()
    font = FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap(dict.fromkeys(map(ord, letters), "block"))
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 100)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    path.parent.mkdir(parents=True, exist_ok=True)
    font.save(path)
    return str(path)


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """The folder of a machine that has no other fonts."""

    def forget():
        for each in fonts._preferred_fonts, fonts._installed_fonts, fonts._font_with:
            each.cache_clear()
        drawing._label.cache_clear()

    for name in "HOME", "XDG_DATA_HOME", "XDG_DATA_DIRS":
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("FUSEDET_FONT", raising=False)
    forget()
    yield tmp_path / "fonts"
    forget()


def drawn(name):
    rows, white = np.array([[10, 100, 600, 400, 0.9, 0]]), np.full((480, 640, 3), 255, "u1")
    return np.asarray(drawing.draw_detections(white, rows, [name]))


def blocks_in(picture):
    """How many of `write_font`'s letters were drawn."""
    solid = (picture.max(axis=2) < 40).sum(axis=0) >= 7
    return "".join(".#"[each] for each in solid.tolist()).count("." + "#" * 7)


def test_an_installed_font_draws_what_the_usual_one_lacks(installed):
    write_font(installed / "a.ttf", "行")
    (installed / "broken.ttf").write_text("no font")
    both = write_font(installed / "deep/z.TTF", "行人")
    assert fonts.split_by_font("行人") == [("行人", both)]
    assert (blocks_in(drawn("行人")), blocks_in(drawn("person"))) == (2, 0)


def test_the_given_font_comes_first(installed, tmp_path, monkeypatch):
    write_font(installed / "a.ttf", "行人")
    given = write_font(tmp_path / "own.ttf", "行人cat")
    monkeypatch.setenv("FUSEDET_FONT", given)
    assert fonts.split_by_font("行人") == [("行人", given)]
    assert (blocks_in(drawn("cat")), blocks_in(drawn("dog"))) == (3, 0)


def test_a_label_may_need_several_fonts(installed):
    thai, han = write_font(installed / "a.ttf", "คน"), write_font(installed / "b.ttf", "人")
    assert fonts.split_by_font("no 2คน人") == [("no 2", fonts.BUILT_IN), ("คน", thai), ("人", han)]
    assert blocks_in(drawn("no 2คน人")) == 3


def test_with_no_font_the_class_is_drawn_and_the_fix_is_logged_once(caplog):
    np.testing.assert_array_equal(drawn("行人"), drawn("class 0"))
    np.testing.assert_array_equal(drawn("Löwe"), drawn("Lowe"))
    drawn("行人")
    (warning,) = caplog.messages
    assert "行人" in warning and "FUSEDET_FONT" in warning


@pytest.mark.parametrize("can_lay_out", [True, False])
def test_right_to_left_text_is_never_drawn_backwards(installed, monkeypatch, can_lay_out):
    hebrew = write_font(installed / "a.ttf", "אב")
    monkeypatch.setattr(fonts.features, "check", lambda _: can_lay_out)
    in_order = [("2", fonts.BUILT_IN), ("אב", hebrew)]
    assert fonts.split_by_font("אב2") == (in_order if can_lay_out else None)
    assert ("FriBiDi" in fonts.why_not_drawn("אב")) != can_lay_out


def test_a_file_that_is_no_font_is_named(tmp_path, monkeypatch):
    write_font(path := tmp_path / "own.ttf", "人")
    fonts.check_font(path)
    path.write_text("<html>")
    for each, cause in (path, "not a font"), (tmp_path / "x", "No such"), (tmp_path, "directory"):
        with pytest.raises(FusedetError, match=cause):
            fonts.check_font(each)
    monkeypatch.setenv("FUSEDET_FONT", str(path))
    with pytest.raises(FusedetError, match=r"own\.ttf is not a font"):
        drawn("cat")
