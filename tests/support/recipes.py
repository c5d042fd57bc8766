"""The functions of docs/recipes.md, as a reader would copy them."""

import re
import types

from .processes import ROOT


def code_of(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


recipes = types.ModuleType("recipes")
exec("\n".join(code_of("recipes.md")), vars(recipes))
