"""The package as users get it: built, installed in an environment of its own, and run."""

import json
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import aiohttp
import pytest

from tests.conftest import settings_for
from tests.support.processes import program
from tests.support.replicas import Replica

ROOT = Path(__file__).parents[1]
PACKAGES = ROOT / "proxy/tokenweir", ROOT / "policies/tokenweir_policies"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def site_packages(environment):
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))


def files_in(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in paths if path.is_file()}


@pytest.fixture(autouse=True)
def no_source_on_the_path(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    [wheel] = folder.glob("*.whl")
    venv.create(environment := folder / "venv", symlinks=True)
    options = "--offline", "--no-cache", "--no-deps", "--python", environment / "bin/python"
    run(program("uv", "uv from PyPI"), "pip", "install", *options, wheel, cwd=folder)
    # Lends the dependencies. The .pth files among them, which lead to the source, are not read.
    (site_packages(environment) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return environment


@pytest.mark.parametrize("package", PACKAGES, ids=lambda path: path.name)
def test_a_package_is_whole_and_imported_from_the_wheel(installed, package, tmp_path):
    code = f"import json, sys, {package.name} as p; print(json.dumps([p.__path__, sys.path]))"
    [folder], searched = json.loads(run(installed / "bin/python", "-c", code, cwd=tmp_path))
    assert Path(folder) == site_packages(installed) / package.name
    assert str(package.parent) not in searched
    assert files_in(Path(folder)) == files_in(package)


def test_the_first_commands_work(installed, tmp_path):
    command = installed / "bin/tokenweir"
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run(command, "--version", cwd=tmp_path) == f"tokenweir {version}\n"
    run(command, "init", cwd=tmp_path)
    assert "upstreams" in json.loads((tmp_path / "config.schema.json").read_text())["properties"]
    assert run(command, "check", cwd=tmp_path).startswith("config.yaml is valid.")


async def test_it_serves_a_request_and_the_dashboard(installed, vendor, tmp_path):
    async with aiohttp.ClientSession() as http:
        command = [installed / "bin/tokenweir"]
        replica = Replica(tmp_path, http, settings_for(vendor), command=command)
        try:
            await replica.start()
            assert ((await replica.chat()).status, len(vendor.received)) == (200, 1)
            totals = json.loads(await replica.get("/api/report"))["totals"]
            assert (totals["requests"], totals["cost_usd"]) == (1, 0.0025)
            dashboard = PACKAGES[0] / "server/dashboard"
            assert await replica.get("/dashboard") == (dashboard / "index.html").read_text()
            for file in (*dashboard.glob("*.js"), *dashboard.glob("*.css")):
                assert await replica.get(f"/dashboard/{file.name}") == file.read_text()
        finally:
            await replica.stop()
