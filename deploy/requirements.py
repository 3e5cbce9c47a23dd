"""Write pyproject.toml's dependencies as requirements files, so that images install them in layers below the source."""

import re
import sys
import tomllib
from pathlib import Path

# A shard and the controller import none of these.
HEAVY = {"joblib", "matplotlib", "numba", "scipy", "tensorboardX", "threadpoolctl", "torch"}

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
light_requirements = [
    requirement for requirement in project["dependencies"] if re.split(r"[^\w.-]", requirement)[0] not in HEAVY
]
for name, requirements in {
    "light": light_requirements,
    "all": project["dependencies"],
    **project["optional-dependencies"],
}.items():
    if name != "dev":
        Path(sys.argv[1], f"{name}.txt").write_text("\n".join(requirements) + "\n")
