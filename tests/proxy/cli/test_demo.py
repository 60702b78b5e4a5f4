import shlex
import subprocess
import sys

from tests.support.processes import free_port


def test_the_report_that_the_demo_suggests_works_while_it_runs(tmp_path):
    python = [sys.executable, "-m"]
    command = [*python, "tokenweir", "demo", "--port", str(free_port())]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as demo:
        try:
            hint = next(line for line in demo.stderr if "tokenweir report" in line)
            report = subprocess.run(
                [*python, *shlex.split(hint), "--from", "2026-01-01"],
                cwd=tmp_path,
                capture_output=True,
                text=True,
            )
        finally:
            demo.terminate()
    assert (report.returncode, "customer-care" in report.stdout) == (0, True), report.stderr
