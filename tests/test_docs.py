"""The docs' commands mean the same in every shell, and their examples run."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from robench.cli import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    found = (re.search(r"(?:-m robench|scripts/run\.sh)(.*)", line) for line in lines)
    return [match[1].partition(" #")[0] for match in found if match]


def write_files(page, folder):
    for block in blocks(page, "(?:python|yaml)"):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", block):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(block)


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_commands_reach_robench_whole_in_both_shells(shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    typed = [command for page in PAGES for command in commands(page)]
    assert len(typed) > 20
    for command in typed:
        words = subprocess.check_output([shell, "-c", f"printf '%s\\n' x {command}"], text=True)
        assert words.splitlines()[1:] == shlex.split(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_settings_are_valid_and_links_lead_somewhere(page):
    for command in commands(page):
        assert command.startswith(" report") or run([*shlex.split(command), "--cfg", "job"]) == 0
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]


@pytest.mark.parametrize("name", ["attacks", "architecture", "transfer"])
def test_offline_commands_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / f"{name}.md"
    write_files(page, tmp_path)
    assert {run([*shlex.split(command), "dataset.limit=32"]) for command in commands(page)} == {0}


def test_an_attack_takes_its_own_file_and_its_yaml(tmp_path):
    for folder in ("robench", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    write_files(ROOT / "docs/architecture.md", tmp_path)
    (tmp_path / "shrinking.py").rename(tmp_path / "robench/attacks/shrinking.py")
    script = """
import torch, robench
from robench.cli import run
assert run(["attack=shrinking", "attack.power=0"]) == 2
assert run(["attack=shrinking", "attack.power=0.5", "eps=8", "dataset.limit=8", "out=o"]) == 0
images = torch.rand(2, 1, 28, 28)
assert (robench.Shrinking("fashion_robust", steps=2)(images, torch.arange(2)) != images).any()
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert "Shrinking-20" in (tmp_path / "o/table.md").read_text()
    assert "a decay of power 0.5" in " ".join((tmp_path / "o/methods.tex").read_text().split())


def test_own_configs_compose(tmp_path, capsys):
    write_files(ROOT / "docs/usage.md", tmp_path)
    flags = ["--config-dir", str(tmp_path / "DIR"), "--config-name", "paper", "--cfg", "job"]
    assert run(flags) == 0 and "name: auto" in capsys.readouterr().out
    assert run([*flags, "attack=strong"]) == 0 and "restarts: 5" in capsys.readouterr().out


def test_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in ("api", "format"):
        exec("\n".join(blocks(ROOT / "docs" / f"{page}.md", "python")), names)
    assert names["run"].missing == 0 and names["adversarial"].shape == names["images"].shape
