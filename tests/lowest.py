"""Prints the lowest version that pyproject.toml allows of each dependency, for pip.

torch is left out, since PyPI's old builds are several gigabytes with their CUDA libraries.
"""

from pathlib import Path

import tomlkit
from packaging.requirements import Requirement


def lowest_versions() -> dict[str, str]:
    project = tomlkit.parse((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    found = {}
    for text in [*project["dependencies"], *project["optional-dependencies"]["onnx"]]:
        requirement = Requirement(text)
        if requirement.marker is None or requirement.marker.evaluate():
            [floor] = [x.version for x in requirement.specifier if x.operator == ">="]
            found[requirement.name] = floor
    del found["torch"]
    return found


if __name__ == "__main__":
    for name, version in lowest_versions().items():
        print(f"{name}=={version}")
