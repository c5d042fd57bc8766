"""The examples, the docstrings and the code in the READMEs all run, and the pages agree."""

import doctest
import json
import math
import re

import paddle
import pytest

import paddle_numerics as pn
from paddle_numerics import _declarations as declared

from ..support.processes import ROOT, run, run_code
from ..support.recipes import code_of

PUBLIC = {name: getattr(room, name) for room in (pn, pn.distribution) for name in room.__all__}


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_examples(name, path):
    if name == "uninstall":
        name = "install"  # whose example shows both
    names = {"paddle": paddle, "pn": pn}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0
    assert failed == 0


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda file: file.stem)
def test_examples(script):
    # They assert their own claims.
    assert run(script).stdout


def test_the_readmes_have_the_same_code_and_it_gives_what_they_say():
    def code_in(page):
        return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)

    of_hidden_states, code = code_in("README.md")
    assert [of_hidden_states, code] == code_in("README.zh-CN.md")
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


def measured(name, case):
    """Finds a case in the file that a benchmark has written, without what stands in brackets."""
    sections = json.loads((ROOT / f"benchmarks/results/{name}.json").read_text())
    rows = (row for each in sections.values() for row in each if "ours" in row)
    row = next(row for row in rows if next(iter(row.values())) == case)
    return {heading: cell.split(" (")[0] for heading, cell in row.items()}


HEADLINES = [
    *(("speed", case) for case in ("xlogy float32", "signbit float32")),
    *(("speed", case) for case in ("cross entropy float32", "KL float32")),
    *(("accuracy", case) for case in ("xlogy float32", "KL float32")),
]


@pytest.mark.parametrize("readme", ["README.md", "README.zh-CN.md"])
def test_the_readmes_figures_are_those_that_were_measured(readme):
    libraries = ["ours", "PyTorch", "JAX", "NumPy/SciPy"]
    expected = [[measured(*each).get(name, "") for name in libraries] for each in HEADLINES]
    rows = [row[1:] for row in table_rows(readme) if len(row) == 5 and row[1][0].isdigit()]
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
        of_gradients = ", ".join(map(str, each.gradient_bounds)) if each.bounds else ""
        assert cells[name] == [*map(str, bounds), of_gradients]
    page = (ROOT / "docs/accuracy.md").read_text()
    assert f"second derivative is within {declared.SECOND_DERIVATIVE_BOUND} ULP" in page
    assert cells["log_prob"] == list(map(str, declared.DENSITY_BOUNDS.values()))
    assert [*map(float, cells["its gradients"])] == [*declared.DENSITY_GRADIENT_BOUNDS.values()]
    for (path, dtype), bound in declared.RELATIVE_BOUNDS.items():
        assert float(figures("docs/accuracy.md", path)[dtype]) == bound


def test_the_design_page_names_every_module_in_its_own_room():
    package, named, room = ROOT / "src/paddle_numerics", set(), ""
    for cells in table_rows("docs/design.md"):
        if len(cells) == 3:
            room = cells[0].strip("`").replace("the top", "") if cells[0] else room
            named |= {f"{room}{name}.py" for name in re.findall(r"`(\w+)`", cells[1])}
    files = (file for file in package.rglob("*.py") if file.name != "__init__.py")
    assert named == {file.relative_to(package).as_posix() for file in files}


@pytest.mark.parametrize("language", ["", ".zh-CN"])
def test_the_reference_has_every_public_name(language):
    pages = (ROOT / f"docs/{page}{language}.md" for page in ("api", "distributions"))
    reference = "".join(page.read_text() for page in pages)
    assert [name for name in PUBLIC if f"{name}(" not in reference] == ["distribution"]


def test_the_page_of_distributions_gives_what_it_says():
    (code,) = code_of("distributions.md")
    assert [code] == code_of("distributions.zh-CN.md")
    names, claims = {"paddle": paddle, "pn": pn}, 0
    for call, _, value in (line.partition("  # ") for line in code.splitlines()):
        if value:
            assert eval(call, names).tolist() == pytest.approx(eval(value, vars(math)), 1e-4)
            claims += 1
        else:
            exec(call, names)
    assert claims == 3


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in titles}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert broken == []


def test_the_manual_can_be_read_in_an_hour():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    assert sum(len(x.read_text().split()) for x in pages if "zh-CN" not in x.name) <= 15_000
