"""What a stack's frames show. They are listed innermost first."""

from stepwatch.analysis.wall.stacks import stack_from
from stepwatch.records.job import Frame, Site

IMPORT = Frame("<frozen importlib._bootstrap>", 1, "_find_and_load", "stdlib")
COMPILER = Frame("/site-packages/torch/_dynamo/convert_frame.py", 1, "_compile", "torch")


def own(line, function):
    return Frame("/code/train.py", line, function, "user")


def test_a_line_is_one_site_also_inside_its_comprehension():
    inside = stack_from(
        (own(8, "Model.score.<locals>.<genexpr>"), own(8, "Model.score"), own(20, "<module>"))
    )
    assert inside.site == stack_from((own(8, "score"),)).site == Site("/code/train.py", 8, "score")


def test_importing_the_compiler_is_no_compiling():
    stack = stack_from((COMPILER, IMPORT, own(1, "<module>")))
    assert (stack.cause, stack.imports) == (None, True)


def test_a_job_that_runs_inside_an_import_keeps_its_causes():
    stack = stack_from((COMPILER, own(8, "<module>"), IMPORT, own(1, "<module>")))
    assert (stack.cause, stack.imports) == ("compile", False)
