"""Only `fusedet.tasks` asks which task a model has. Other code asks the task what it needs."""

import ast

from fusedet.tasks.registry import TASKS
from tests.support.data import ROOT

TYPES = {"DetectorIO", "TensorIO", *(task.__name__ for task in TASKS.values())}
CONSTANTS = {name.upper() for name in TASKS}
# A family gives a model its task, from what the file says that it is.
EXEMPT = "tasks", "graph/families"


def names_a_task(node):
    return getattr(node, "value", None) in list(TASKS) or getattr(node, "id", "") in CONSTANTS


def questions(source):
    """The lines that compare with a task's name, or test for its type or its tensors' type."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.MatchValue):
            is_route = getattr(getattr(node, "left", None), "id", "") == "route"
            if any(map(names_a_task, ast.walk(node))) and not is_route:
                yield node.lineno
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance":
            names = {each.id for each in ast.walk(node.args[1]) if isinstance(each, ast.Name)}
            yield from [node.lineno] * bool(names & TYPES)


def test_each_kind_of_question_is_noticed():
    source = 'a.task in ("detect",)\nisinstance(b, int | TensorIO)\nisinstance(c, int)'
    assert list(questions(source)) == [1, 2]
    assert list(questions("task == DETECT\nroute == DETECT")) == [1]


def test_no_other_package_asks():
    package = ROOT / "service/fusedet"
    exempt = {package / each for each in EXEMPT}
    files = [each for each in package.rglob("*.py") if exempt.isdisjoint(each.parents)]
    found = [f"{file}:{line}" for file in files for line in questions(file.read_text())]
    assert len(files) > 100 and not found
