"""Only `fusedet.tasks` asks which task a model has. Other code asks the task what it needs."""

import ast

from fusedet.tasks.registry import TASKS
from tests.support.data import ROOT

TYPES = {"DetectorIO", "TensorIO", *(task.__name__ for task in TASKS.values())}


def questions(source):
    """The lines that compare with a task's name, or test for its type or its tensors' type."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.MatchValue):
            if any(isinstance(n, ast.Constant) and n.value in TASKS for n in ast.walk(node)):
                yield node.lineno
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance":
            names = {each.id for each in ast.walk(node.args[1]) if isinstance(each, ast.Name)}
            yield from [node.lineno] * bool(names & TYPES)


def test_both_kinds_of_question_are_noticed():
    source = 'a.task in ("detect",)\nisinstance(b, int | TensorIO)\nisinstance(c, int)'
    assert list(questions(source)) == [1, 2]


def test_no_other_package_asks():
    package = ROOT / "service/fusedet"
    files = [each for each in package.rglob("*.py") if package / "tasks" not in each.parents]
    found = [f"{file}:{line}" for file in files for line in questions(file.read_text())]
    assert len(files) > 100 and not found
