"""The wheel works away from the checkout, among a repo's own loaders/, shims/ and cli.py."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from tests.replay import GOLDEN

ROOT = Path(__file__).parent.parent
SOURCES = ["pyproject.toml", "setup.py", "README.md", "LICENSE", "cli.py"]
LINKS = ("loaders", "shims", "cli.py")


def clone_without_symlinks(target):
    """Git on Windows writes each link as a small text file."""
    for name in ("migrate", "loaders", "shims"):
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, target / name, symlinks=True, ignore=skipped)
    for name in SOURCES:
        shutil.copy(ROOT / name, target)
    for name in LINKS:
        (target / "migrate" / name).unlink()
        (target / "migrate" / name).write_text(f"../{name}")


def test_the_wheel_converts_a_model_inside_an_old_repo(tmp_path):
    clone, site, repo = (tmp_path / name for name in ("clone", "site", "repo"))
    clone_without_symlinks(clone)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, clone]
    subprocess.run(build, check=True, capture_output=True, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["migrate"]
    data = {path.relative_to(ROOT) for path in (ROOT / "migrate" / "parity").rglob("*.*")}
    assert all((site / path).exists() for path in data if path.suffix != ".pyc")

    for name in ("loaders/__init__.py", "shims/__init__.py", "cli.py", "click.py"):
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text("raise SystemExit('the repo\\'s own module was imported')")
    # -S keeps the editable install out of sight.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    model = GOLDEN / "models" / "openface-nn4.t7"
    done = subprocess.run(
        [sys.executable, "-S", "-m", "migrate", "convert", model],
        cwd=repo,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert "model.py verified" in done.stdout, done.stderr


def test_help_does_not_import_torch():
    code = "import sys, migrate.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
