import pytest
from PIL import Image

from fusedet.evaluation.scoring import Scorer
from tests.support.datasets import as_detections, as_objects

plots = pytest.importorskip("fusedet.evaluation.plots")


def scores_of(labelled, predicted):
    scorer, boxes = Scorer(0.001, 0.25), [(20 * at, 0, 10, 10) for at in range(len(labelled))]
    found = [(kind, box, 0.9) for kind, box in zip(predicted, boxes, strict=False)]
    scorer.add(as_detections(found), as_objects(zip(labelled, boxes, strict=True)))
    return scorer.scores()


def test_the_matrix_has_a_column_for_each_labelled_class():
    (axes,) = plots.confusion_matrix(scores_of([0, 0, 0, 1], [0, 0, 1]), {0: "a", 1: "b"}).axes
    assert [each.get_text() for each in axes.get_xticklabels()] == ["a", "b", "(background)"]
    cells = {each.get_position(): each.get_text() for each in axes.texts}
    assert cells == {(0, 0): "2", (0, 1): "1", (1, 2): "1"}


def test_rare_classes_share_a_row_when_there_are_many(monkeypatch):
    monkeypatch.setattr(plots, "_MAX_IN_MATRIX", 1)
    scores = scores_of([0, 1, 2, 2], [0, 1, 2, 2])
    (axes,) = plots.confusion_matrix(scores, dict(enumerate("abc"))).axes
    assert [each.get_text() for each in axes.get_yticklabels()] == ["c", "(others)", "(background)"]
    assert [each.get_text() for each in axes.texts] == ["2", "2"]


def test_the_legend_has_every_name():
    (axes,) = plots.pr_curves(scores_of([0, 1], [0]), {0: "_a", 1: "b"}).axes
    texts = [each.get_text() for each in axes.get_legend().get_texts()]
    assert texts == ["_a  1.000", "b  0.000", "All classes  0.500"]


@pytest.mark.filterwarnings("error:Glyph")
def test_names_are_plain_text(tmp_path, caplog):
    names = ["$\\nonsense{$", "a\nb\x1b", "行人", "x" * 5000]
    plots.write_plots(scores_of([0, 1, 2, 3], [0, 1]), names, tmp_path)
    assert "findfont" not in caplog.text
    for name in "confusion_matrix", "pr_curves":
        with Image.open(tmp_path / f"{name}.png") as picture:
            assert max(picture.size) < 2000
