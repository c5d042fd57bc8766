"""The examples, the docstrings and the code in the READMEs all run."""

import doctest
import re

import paddle
import pytest

import paddle_numerics as pn

from .processes import ROOT, run, run_code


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
    def first_code(page):
        return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]

    code = first_code("README.md")
    assert code == first_code("README.zh-CN.md")
    claims = [line.partition("  # ") for line in code.splitlines()]
    lines = [
        f"assert np.allclose(({call}).numpy(), {value}, 1e-7, 0)" if value else call
        for call, _, value in claims
    ]
    assert sum(line.startswith("assert") for line in lines) == 3
    run_code("\n".join(lines))


def test_the_design_page_names_every_module():
    page = (ROOT / "docs/design.md").read_text()
    modules = [file.name for file in (ROOT / "src").rglob("*.py") if file.name != "__init__.py"]
    assert [name for name in modules if f"{name}`" not in page] == []


@pytest.mark.parametrize("page", ["api.md", "api.zh-CN.md"])
def test_the_reference_has_every_public_name(page):
    reference = (ROOT / "docs" / page).read_text()
    assert [name for name in pn.__all__ if f"{name}(" not in reference] == []
