"""Prints pip constraints that pin each dependency to its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in (*project["dependencies"], *project["optional-dependencies"]["runtime"]):
    print(re.sub(r">=([^,]+).*", r"==\1", requirement))
