"""Draws the confusion matrix and the precision-recall curves."""

import functools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import font_manager, style
from matplotlib.figure import Figure

from fusedet.evaluation.matching import BACKGROUND
from fusedet.evaluation.scoring import RECALLS, Scores
from fusedet.offline.failures import printable
from fusedet.repository.files import writing_atomically

_log = logging.getLogger(__name__)
_MAX_IN_MATRIX, _MAX_IN_LEGEND, _MAX_NAME = 100, 10, 30
_OTHERS = -2  # used in place of a class id
_FONT = "DejaVu Sans"  # which comes with Matplotlib


def write_plots(scores: Scores, names: Sequence[str], folder: Path) -> None:
    used = {each for pair in scores.confusion for each in pair if each != BACKGROUND}
    labels, fonts = _labels({each: names[each] for each in used})
    # Matplotlib would take a name between dollar signs for a formula.
    with style.context(["default", {"text.parse_math": False, "font.family": fonts}]):
        for name, draw in ("confusion_matrix", confusion_matrix), ("pr_curves", pr_curves):
            with writing_atomically(folder / f"{name}.png") as file:
                draw(scores, labels).savefig(file, format="png", dpi=110, bbox_inches="tight")


def confusion_matrix(scores: Scores, labels: Mapping[int, str]) -> Figure:
    totals: Counter[int] = Counter()
    for pair, count in scores.confusion.items():
        totals.update({each: count for each in pair if each != BACKGROUND})
    order = sorted(each for each, _ in totals.most_common(_MAX_IN_MATRIX))
    order += [_OTHERS, BACKGROUND] if len(totals) > len(order) else [BACKGROUND]
    places = {class_id: at for at, class_id in enumerate(order)}
    counts = np.zeros((len(order), len(order)), int)
    for (labelled, predicted), count in scores.confusion.items():
        counts[places.get(predicted, -2), places.get(labelled, -2)] += count
    shares = counts / np.maximum(counts.sum(0), 1)

    figure = Figure((max(5, len(order) * 0.28),) * 2)
    axes = figure.add_subplot()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    ticks = [{**labels, _OTHERS: "(others)", BACKGROUND: "(background)"}[each] for each in order]
    axes.set_xticks(range(len(order)), ticks, rotation=90)
    axes.set_yticks(range(len(order)), ticks)
    size = 10 if len(order) <= 8 else 6
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(
            column, row, str(counts[row, column]), c=colour, size=size, ha="center", va="center"
        )
    title = f"Above confidence {scores.confusion_conf:g}, at IoU 0.5"
    axes.set(xlabel="Labelled", ylabel="Predicted", title=title)
    return figure


def pr_curves(scores: Scores, labels: Mapping[int, str]) -> Figure:
    figure = Figure((7, 5))
    axes = figure.add_subplot()
    commonest = sorted(scores.by_class, key=lambda each: -scores.by_class[each].objects)
    for class_id in commonest[_MAX_IN_LEGEND:]:
        axes.plot(RECALLS, scores.curves[class_id], color="0.85", linewidth=0.6)
    lines, texts = [], []
    for class_id in commonest[:_MAX_IN_LEGEND]:
        lines += axes.plot(RECALLS, scores.curves[class_id])
        texts.append(f"{labels[class_id]}  {scores.by_class[class_id].map50:.3f}")
    lines += axes.plot(RECALLS, np.mean(list(scores.curves.values()), 0), "k", linewidth=2.5)
    texts.append(f"All classes  {scores.overall.map50:.3f}")
    # The text is set afterwards, since a legend may skip names that start with an underscore.
    legend = axes.legend(lines, ["-"] * len(lines), title="mAP50", loc=(1.02, 0))
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set_text(text)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02), title="At IoU 0.5")
    return figure


def _labels(names: Mapping[int, str]) -> tuple[dict[int, str], list[str]]:
    """Returns each class's text in the plots, and the fonts that are needed to draw them."""
    labels, fonts, undrawable = {}, {_FONT: None}, []
    for class_id, name in names.items():
        text = printable(name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 1]}…")
        needed = [_font_with(letter) for letter in text]
        fonts |= dict.fromkeys(filter(None, needed))
        labels[class_id] = text if all(needed) else f"class {class_id}"
        undrawable += [] if all(needed) else [text]
    if undrawable:
        _log.warning(
            "No installed font has the letters of %s, so the plots give such classes' ids.",
            undrawable[0],
        )
    return labels, list(fonts)


@functools.cache
def _font_with(letter: str) -> str | None:
    """The family name of a font that has the letter. Matplotlib uses only its own font list."""
    installed = font_manager.fontManager.ttflist
    # The Last Resort font has only a placeholder for each letter.
    for font in sorted(installed, key=lambda each: (each.name != _FONT, each.name)):
        is_regular = (font.style, font.weight) == ("normal", 400)
        if not is_regular or font.name.startswith("Last Resort") or not Path(font.fname).exists():
            continue
        if font_manager.get_font(font.fname).get_char_index(ord(letter)):
            return font.name
    return None
