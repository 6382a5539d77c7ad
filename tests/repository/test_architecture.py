"""The rules that import-linter cannot state. Each is also shown to catch a breach."""

import ast
from pathlib import Path
from pkgutil import resolve_name

import pytest

import whisper_ray
from whisper_ray.tasks import TASKS

PACKAGE = Path(whisper_ray.__file__).parent
MODULES = {
    file.relative_to(PACKAGE).as_posix(): ast.parse(file.read_bytes())
    for file in sorted(PACKAGE.rglob("*.py"))
}
# The package exports it, and a sweep chooses each trial's settings by config key.
MAY_KNOW_CONFIG = (
    "cli/",
    "api.py",
    "serving.py",
    "python/",
    "commands/",
    "job/",
    "config/",
    "__init__.py",
)
MAY_KNOW_CONFIG += ("tuning/space.py", "tuning/trial_planner.py")
TASK_CLASSES = {task.__name__ for task in TASKS.values()}


def breaches(rule, but=()):
    return [
        f"{name}:{node.lineno}"
        for name, tree in MODULES.items()
        if not name.startswith(but)
        for node in ast.walk(tree)
        if rule(node)
    ]


def last_name(node):
    return getattr(node, "attr", getattr(node, "id", None))


def imported(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return []


def knows_config(node):
    """`load_config` counts, because it gives one without naming it."""
    names = {last_name(node), *(name.rpartition(".")[2] for name in imported(node))}
    if isinstance(node, ast.Constant):  # an annotation in quotes
        names.add(node.value)
    return bool(names & {"Config", "load_config"})


def names_a_task(node):
    match node:
        case ast.Constant(value):
            return value in TASKS and value != "text"  # which names columns too
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            return any(map(names_a_task, items))
        case ast.BinOp(left, ast.BitOr(), right):
            return names_a_task(left) or names_a_task(right)
        case ast.Attribute(owner, "name"):
            return last_name(owner) in {"task", "_task", *TASK_CLASSES}
    return last_name(node) in TASK_CLASSES


def tells_tasks_apart(node):
    match node:
        case ast.Compare(left, _, [ast.Constant("text")]) if last_name(left) == "task":
            return True
        case ast.Compare(left, _, others):
            return any(map(names_a_task, [left, *others]))
        case ast.Call(ast.Name("isinstance" | "issubclass"), [_, kinds]):
            return names_a_task(kinds)
        case ast.MatchValue(value) | ast.MatchClass(value):
            return names_a_task(value)
        case ast.Subscript(_, ast.Attribute() as key):
            return names_a_task(key)
    return False


def uses_mock(node):
    dotted = imported(node) + ([ast.unparse(node)] if last_name(node) == "mock" else [])
    return any("mock" in name.split(".") for name in dotted)


def removes_or_replaces(node):
    destructive = {"unlink", "rmtree", "rmdir", "remove_folder", "rename", "replace_whole"}
    destructive |= {"delete_file", "delete_dir", "delete_dir_contents"}
    return isinstance(node, ast.Call) and last_name(node.func) in destructive


def undocumented(modules):
    return [name for name, tree in modules.items() if not ast.get_docstring(tree)]


def test_every_layer_is_read():
    assert {"api.py", "training/loop.py", "tasks/text/task.py"} <= MODULES.keys()
    assert breaches(knows_config) and breaches(lambda node: last_name(node) in TASK_CLASSES)


def test_config_ends_where_a_job_is_resolved():
    assert breaches(knows_config, but=MAY_KNOW_CONFIG) == []


def test_only_tasks_tell_tasks_apart():
    assert breaches(tells_tasks_apart, but="tasks/") == []


def test_the_product_patches_nothing_with_mock():
    assert breaches(uses_mock) == []


def test_only_the_owner_removes_or_replaces_files():
    """Each other module named here touches only a scratch file or a lock that it has just made."""
    found = {Path(place.partition(":")[0]).stem for place in breaches(removes_or_replaces)}
    scratch = {"shared_tables", "index_cache", "lock", "reachability", "saved_model", "adam"}
    assert found - scratch - {"json_files", "stock_folder"} == {"ownership", "locations"}


def test_every_module_says_what_it_is_for():
    assert undocumented(MODULES) == []
    assert undocumented({"a.py": ast.parse('import os\n"Too late."')}) == ["a.py"]


@pytest.mark.parametrize(
    ("rule", "code", "is_a_breach"),
    [
        (knows_config, "from whisper_ray.config import Config as Settings", True),
        (knows_config, "from whisper_ray.config import load_config", True),
        (knows_config, "def f(settings: config.Config): ...", True),
        (knows_config, "def f(settings: 'Config'): ...", True),
        (knows_config, "from whisper_ray.config import DataConfig", False),
        (tells_tasks_apart, "kind == 'speech'", True),
        (tells_tasks_apart, "kind in ('text', 'retrieval')", True),
        (tells_tasks_apart, "config.task == 'text'", True),
        (tells_tasks_apart, "job.task.name != other", True),
        (tells_tasks_apart, "COLUMNS[task.name]", True),
        (tells_tasks_apart, "isinstance(task, int | retrieval.RetrievalTask)", True),
        (tells_tasks_apart, "type(task) is SpeechTask", True),
        (tells_tasks_apart, "match kind:\n case 'speech': ...", True),
        (tells_tasks_apart, "match task:\n case TextTask(): ...", True),
        (tells_tasks_apart, "result = {'task': task.name, 'text': row['text']}", False),
        (uses_mock, "from unittest.mock import patch", True),
        (uses_mock, "from unittest import mock", True),
        (uses_mock, "import unittest.mock", True),
        (uses_mock, "unittest.mock.patch('a')", True),
        (uses_mock, "import unittest", False),
    ],
)
def test_a_rule_tells_a_breach_from_what_is_allowed(rule, code, is_a_breach):
    assert any(map(rule, ast.walk(ast.parse(code)))) == is_a_breach


@pytest.mark.parametrize(
    "name",
    [
        "metrics:Tally",
        "tasks.text.task:TextTask",
        "locations:RemotePath",
        "serving:Predictor",  # stored MLflow models load it
    ],
)
def test_a_name_that_users_are_shown_stays_importable(name):
    assert isinstance(resolve_name(f"whisper_ray.{name}"), type)
