import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.messages import user
from tokenweir.config.loader import load_config
from tokenweir.config.reference import reference

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
EXAMPLES = [
    pytest.param(example, id=page.stem)
    for page in PAGES
    for example in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
]


def test_the_settings_page_is_current():
    remedy = "run: uv run python -m tokenweir.config.reference > docs/settings.md"
    assert (ROOT / "docs/settings.md").read_text() == reference(), remedy


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_example_is_a_valid_config(example, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", example):
        monkeypatch.setenv(name, f"value-of-{name}")
    if "upstreams" not in YAML().load(example):
        example += "upstreams: {u: {base_url: 'http://127.0.0.1'}}\n"
    (tmp_path / "config.yaml").write_text(example)
    assert load_config(tmp_path / "config.yaml").upstreams


def test_every_link_leads_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


@pytest.fixture
def contributed(tmp_path):
    """Runs Python in a copy of the source, changed as CONTRIBUTING.md says."""
    page = (ROOT / "CONTRIBUTING.md").read_text()
    for folder in ("policies", "tests/support"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    paths = re.findall(r"`(\S+/\w*signature\.py)`", page)
    for path, code in zip(paths, re.findall(r"```python\n(.*?)```", page, re.DOTALL), strict=True):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(code)
    registry = tmp_path / "policies/tokenweir_policies/engine/registry.py"
    for above, added in re.findall(r"```diff\n (.*\n)\+(.*\n)```", page):
        assert registry.read_text().count(above) == 1
        registry.write_text(registry.read_text().replace(above, above + added))

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path / "policies")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_example_policy_passes_its_example_test(contributed):
    assert "1 passed" in contributed("pytest", "tests/policies/builtin/test_signature.py")


def test_the_example_policy_takes_its_setting_from_a_config_file(contributed, tmp_path):
    def explain(text):
        request = {"model": "strong", "messages": [user(text)]}
        (tmp_path / "request.json").write_text(json.dumps(request))
        return contributed("tokenweir", "explain", "request.json").splitlines()

    [setting] = re.findall(r"`(policies: .*?)`", (ROOT / "CONTRIBUTING.md").read_text())
    upstreams = "upstreams: {u: {base_url: 'http://127.0.0.1'}}"
    (tmp_path / "config.yaml").write_text(f"{upstreams}\n{setting}\n")
    assert {"signature      acts     dropped a signature", "-Sent from a phone"} <= set(
        explain("Where is my order?\nSent from a phone")
    )
    assert "signature      passes   nothing to do here" in explain("Where is my order?\n-- \nAda")
    assert "Where a signature begins." in contributed("tokenweir.config.reference")
