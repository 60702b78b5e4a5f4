"""How long reports take on a large ledger: `python -m benchmarks.ledger [--url POSTGRES_URL]`.

Fills a month with synthetic requests, through the proxy's own writer, and then times the HTTP API.
"""

import argparse
import json
import random
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing
from pathlib import Path

from tests.support.books import Books
from tests.support.processes import free_port, running
from tokenweir.telemetry.entry import Entry, new_request_id
from tokenweir_policies.core.costs import Usage

DAYS, APPS, SCENES, MODELS, BATCH = 30, 20, 5, 3, 5000
ADMIN_TOKEN = secrets.token_hex()
PAGES = (
    "overview?days=30",
    "overview?days=30&team=team-1",
    "report?days=30&by=team",
    "report?days=30&by=day,team,app,scene,model&format=csv",
    "report?days=30&by=session",
)


def request_at(moment, rng):
    app, tokens = rng.randrange(APPS), round(rng.lognormvariate(8, 1))
    return Entry(
        time=moment,
        request_id=new_request_id(moment),
        app=f"app-{app}",
        team=f"team-{app % 6}",
        scene=f"scene-{rng.randrange(SCENES)}",
        model=f"model-{rng.randrange(MODELS)}",
        session=f"{app}-{int(moment // 600)}" if app < APPS // 5 else None,
        status=200,
        usage=Usage(tokens, tokens // 2, 0, tokens // 20),
        cost=tokens * 1500,
        baseline=tokens * 2000,
        policies={"history": "keeps its checkpoint"},
        saved={"history": tokens * 500},
    )


def fill(books, count):
    rng, step = random.Random(0), DAYS * 86_400 / count
    start = time.time() - DAYS * 86_400
    for first in range(0, count, BATCH):
        numbers = range(first, min(count, first + BATCH))
        books.add(*(request_at(start + number * step, rng) for number in numbers))


def seconds_for(url):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {ADMIN_TOKEN}"})
    start = time.perf_counter()
    with urllib.request.urlopen(request) as response:
        response.read()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000_000)
    parser.add_argument("--url", help="an empty PostgreSQL database, in place of SQLite")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        books = Books(data_dir=folder, ledger_url=args.url)
        with closing(books.database):
            fill(books, args.requests)
        config, port = Path(folder, "config.yaml"), free_port()
        config.write_text(json.dumps(books.where | {"admin_token": ADMIN_TOKEN}))
        url, serve = f"http://127.0.0.1:{port}", ["serve", "--config", config, "--port", port]
        command = [sys.executable, "-m", "tokenweir", *serve]
        with running(command, f"{url}/healthz", stderr=subprocess.DEVNULL):
            for page in PAGES:
                seconds = statistics.median(seconds_for(f"{url}/api/{page}") for _ in range(5))
                print(f"| `/api/{page}` | {seconds:.2f} s |", flush=True)
        if not args.url:
            size = Path(folder, "ledger.sqlite").stat().st_size
            print(f"{size / args.requests:.0f} bytes a request")


if __name__ == "__main__":
    main()
