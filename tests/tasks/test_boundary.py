"""Only `fusedet.tasks` asks which task a model has. Other code asks the task what it needs."""

import ast

from fusedet.tasks.registry import TASKS
from tests.support.data import ROOT

TYPES = {"DetectorIO", "TensorIO", *(task.__name__ for task in TASKS.values())}
CONSTANTS = {name.upper() for name in TASKS}


def questions(source, constants=CONSTANTS):
    """The lines that compare with a task's name, or test for its type or its tensors' type."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.MatchValue):
            is_route = getattr(getattr(node, "left", None), "id", "") == "route"
            has_name = any(isinstance(n, ast.Constant) and n.value in TASKS for n in ast.walk(node))
            has_constant = any(getattr(n, "id", "") in constants for n in ast.walk(node))
            if has_name or (has_constant and not is_route):
                yield node.lineno
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "isinstance":
            names = {each.id for each in ast.walk(node.args[1]) if isinstance(each, ast.Name)}
            yield from [node.lineno] * bool(names & TYPES)


def test_each_kind_of_question_is_noticed():
    source = 'a.task in ("detect",)\nisinstance(b, int | TensorIO)\nisinstance(c, int)'
    assert list(questions(source)) == [1, 2]
    assert list(questions("task == DETECT\nroute == DETECT")) == [1]
    assert list(questions('task == DETECT\nroute == "detect"', constants=())) == [2]


def test_no_other_package_asks():
    package = ROOT / "service/fusedet"
    files = [each for each in package.rglob("*.py") if package / "tasks" not in each.parents]
    # A family gives a model its task, so it may compare what the file says with those constants.
    found = [
        f"{file}:{line}"
        for file in files
        for line in questions(file.read_text(), () if file.parent.name == "families" else CONSTANTS)
    ]
    assert len(files) > 100 and not found
