import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tokenweir.config.loader import load_config
from tokenweir.config.reference import reference
from tokenweir_policies.engine import chain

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


async def test_the_example_policy_passes_its_example_test(monkeypatch):
    example = {"__name__": __name__}
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL
    ):
        exec(code, example)
    monkeypatch.setattr(chain, "ORDER", (example["Signature"], *chain.ORDER))
    await example["test_a_signature_is_dropped"]()
