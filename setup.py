"""Installs the top-level loaders/, shims/ and cli.py inside the `migrate` package.

The symlinks in migrate/ do that in a checkout. This file does it for a wheel, also from a clone
that has no symlinks.
"""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


def packages_in(folder: str, name: str) -> list[str]:
    found = [name]
    for child in sorted(Path(folder).iterdir()):
        linked = name == "migrate" and child.name in ("loaders", "shims")
        if not linked and (child / "__init__.py").is_file():
            found += packages_in(str(child), f"{name}.{child.name}")
    return found


class BuildWithCli(build_py):
    def find_package_modules(self, package: str, package_dir: str) -> list[tuple[str, str, str]]:
        modules = super().find_package_modules(package, package_dir)
        if package != "migrate":
            return modules
        return [entry for entry in modules if entry[1] != "cli"] + [(package, "cli", "cli.py")]


setup(
    packages=[
        *packages_in("migrate", "migrate"),
        *packages_in("loaders", "migrate.loaders"),
        *packages_in("shims", "migrate.shims"),
    ],
    cmdclass={"build_py": BuildWithCli},
)
