"""The examples, the docstrings and the code in the READMEs all run, and the pages agree."""

import doctest
import math
import re

import paddle
import pytest

import paddle_numerics as pn
from paddle_numerics import _declarations as declared

from ..support.processes import ROOT, run, run_code


@pytest.mark.parametrize("name", pn.__all__)
def test_docstring_examples(name, path):
    if name == "uninstall":
        name = "install"  # whose example shows both
    names = {"paddle": paddle, "pn": pn}
    example = doctest.DocTestParser().get_doctest(getattr(pn, name).__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0
    assert failed == 0


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda file: file.stem)
def test_examples(script):
    # They assert their own claims.
    assert run(script).stdout


def test_the_readmes_have_the_same_code_and_it_gives_what_they_say():
    def code_of(page):
        return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)

    of_hidden_states, code = code_of("README.md")
    assert [of_hidden_states, code] == code_of("README.zh-CN.md")
    names = {"pn": pn, "hidden": paddle.zeros([2, 3]), "lm_head": paddle.nn.Linear(3, 4)}
    names |= {"labels": paddle.to_tensor([1, -100]), "teacher_logits": paddle.eye(2, 4) * 1000}
    exec(of_hidden_states, names)
    assert names["loss"].tolist() == pytest.approx([math.log(4), 0])

    claims = [line.partition("  # ") for line in code.splitlines()]
    lines = [
        # The KL is shown to five digits.
        f"assert np.allclose(({call}).numpy(), {value}, {2e-5 if 'kl' in call else 1e-7}, 0)"
        if value
        else call
        for call, _, value in claims
    ]
    assert sum(line.startswith("assert") for line in lines) == 5
    run_code("\n".join(lines))


def table_rows(page):
    lines = (ROOT / page).read_text().splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|"]


def figures(page, case):
    """By the headings of the columns, without what stands in brackets."""
    rows = table_rows(page)
    place = next(i for i, row in enumerate(rows) if row[0] == case)
    rule = max(i for i in range(place) if rows[i][0] == "---")
    return dict(zip(rows[rule - 1], (cell.split(" (")[0] for cell in rows[place]), strict=True))


HEADLINES = [
    *(("docs/performance.md", case) for case in ("xlogy float32", "xlogy float64")),
    *(("docs/performance.md", case) for case in ("signbit float32", "KL float32")),
    *(("docs/accuracy.md", case) for case in ("xlogy float32", "xlogy float64", "KL float32")),
]


@pytest.mark.parametrize("readme", ["README.md", "README.zh-CN.md"])
def test_the_readmes_figures_are_those_in_docs(readme):
    libraries = ["ours", "PyTorch", "JAX", "NumPy/SciPy", "stock Paddle"]
    expected = [[figures(*each).get(name, "") for name in libraries] for each in HEADLINES]
    rows = [row[1:] for row in table_rows(readme) if len(row) == 6 and row[1][0].isdigit()]
    assert [
        [cell.replace("没有一位正确", "no digit right") for cell in r] for r in rows
    ] == expected

    text, paths, speed = (
        (ROOT / page).read_text() for page in (readme, "docs/paths.md", "docs/performance.md")
    )
    instruction_set = re.search(r"\((\S+)\); Python", speed)[1]
    assert re.search(r"AVX\S+", text)[0] == instruction_set
    seconds = re.search(r"takes about (\d+) seconds", paths)[1]
    assert re.findall(r"(\d+) (?:seconds|秒)", text) == [seconds]


def test_the_documented_bounds_are_those_that_the_tests_enforce():
    cells = {
        name: row[1:]
        for row in reversed(table_rows("docs/accuracy.md"))
        for name in row[0].replace("`", "").split(", ")
    }
    for name, each in declared.ELEMENTWISE.items():
        bounds = (*each.bounds, declared.HALF_TYPE_BOUND) if each.bounds else ["exact"] * 3
        assert cells[name] == list(map(str, bounds))
    assert cells["their first derivatives"] == [str(declared.GRADIENT_BOUND)] * 3
    assert cells["each second derivative"] == [str(declared.SECOND_DERIVATIVE_BOUND)] * 3
    for (path, dtype), bound in declared.RELATIVE_BOUNDS.items():
        assert float(figures("docs/accuracy.md", path)[dtype]) == bound


def test_the_design_page_names_every_module():
    page = (ROOT / "docs/design.md").read_text()
    modules = [file.name for file in (ROOT / "src").rglob("*.py") if file.name != "__init__.py"]
    assert [name for name in modules if f"{name}`" not in page] == []


@pytest.mark.parametrize("page", ["api.md", "api.zh-CN.md"])
def test_the_reference_has_every_public_name(page):
    reference = (ROOT / "docs" / page).read_text()
    assert [name for name in pn.__all__ if f"{name}(" not in reference] == []
