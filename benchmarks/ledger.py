"""How long reports take on a large ledger: `python -m benchmarks.ledger [--url POSTGRES_URL]`.

Fills a month with synthetic requests, through the proxy's own writer, and then times the HTTP API.

With `--totals-only` it books one day's requests without their rows, and copies that day's totals by
app, user, upstream and tag to the month's other days. It then times only the pages that read those.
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
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from tests.support.books import Books
from tests.support.processes import free_port, running
from tokenweir.ledger import tables
from tokenweir.ledger.batch import Batch, BatchBuilder
from tokenweir.ledger.columns import TOTALS
from tokenweir.telemetry.entry import Entry, new_request_id
from tokenweir_policies.core.costs import Usage

DAYS, APPS, SCENES, MODELS, BATCH = 30, 20, 5, 3, 5000
CUSTOMERS, APPS_OF_A_CUSTOMER = 10_000, 3
# Last year's November has 30 days, and is never partly in the future.
MONTH = datetime(datetime.now(UTC).year - 1, 11, 1, tzinfo=UTC)
ADMIN_TOKEN = secrets.token_hex()
PAGES = (
    "overview?days=30",
    "overview?days=30&team=team-1",
    "report?days=30&by=team",
    "report?days=30&by=day,team,app,scene,model&format=csv",
    "report?days=30&by=session",
)
CHARGEBACK = ("by=tag:customer", "by=tag:customer&format=csv", "by=user", "by=upstream")


def request_at(moment, rng):
    customer, tokens = rng.randrange(CUSTOMERS), round(rng.lognormvariate(8, 1))
    app = (customer + rng.randrange(APPS_OF_A_CUSTOMER)) % APPS
    return Entry(
        time=moment,
        request_id=new_request_id(moment),
        app=f"app-{app}",
        team=f"team-{app % 6}",
        scene=f"scene-{rng.randrange(SCENES)}",
        model=f"model-{rng.randrange(MODELS)}",
        session=f"{app}-{int(moment // 600)}" if app < APPS // 5 else None,
        end_user=f"user-{customer}",
        tags={"customer": f"customer-{customer}"},
        upstream=f"upstream-{app % 2}",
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


def fill_totals(books, count):
    rng, a_day, batch = random.Random(0), -(-count // DAYS), Batch()
    builder, start = BatchBuilder(books.config), MONTH.timestamp()
    for first in range(0, a_day, BATCH):
        moments = (start + n * 86_400 / a_day for n in range(first, min(a_day, first + BATCH)))
        builder.enter(batch, [request_at(moment, rng) for moment in moments], with_rows=False)
    batch.totals = {name: batch.totals[name] for name in ("daily", "daily_groups")}
    books.database.write([batch])
    with books.database.connect() as connection:
        for table in (tables.daily, tables.daily_groups):
            for number in range(2, DAYS + 1):
                day = sa.literal(f"{MONTH:%Y-%m}-{number:02}")
                copy = sa.select(*(day if c.name == "day" else c for c in table.c))
                copy = copy.where(table.c.day == f"{MONTH:%Y-%m-%d}")
                connection.execute(table.insert().from_select(list(table.c), copy))
        months = tables.monthly_groups
        sums = {name: months.c[name] * DAYS for name in TOTALS[months.name].measures}
        connection.execute(months.update().values(sums))
        for table in (tables.daily, tables.daily_groups, months):
            rows = connection.scalar(sa.select(sa.func.count()).select_from(table))
            print(f"{rows:,} rows in {table.name}")
    print(f"{a_day * DAYS:,} requests in the totals", flush=True)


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
    parser.add_argument("--totals-only", action="store_true", help="write no detail rows")
    args = parser.parse_args()
    period = f"month={MONTH:%Y-%m}" if args.totals_only else "days=30"
    pages = [*(() if args.totals_only else PAGES), *(f"report?{period}&{q}" for q in CHARGEBACK)]
    with tempfile.TemporaryDirectory() as folder:
        books = Books(data_dir=folder, ledger_url=args.url)
        with closing(books.database):
            (fill_totals if args.totals_only else fill)(books, args.requests)
            if args.url:
                with books.database.connect() as connection:
                    connection.exec_driver_sql("ANALYZE")  # as autovacuum would have by now
        config, port = Path(folder, "config.yaml"), free_port()
        config.write_text(json.dumps(books.where | {"admin_token": ADMIN_TOKEN}))
        url, serve = f"http://127.0.0.1:{port}", ["serve", "--config", config, "--port", port]
        command = [sys.executable, "-m", "tokenweir", *serve]
        with running(command, f"{url}/healthz", stderr=subprocess.DEVNULL):
            for page in pages:
                seconds = statistics.median(seconds_for(f"{url}/api/{page}") for _ in range(5))
                print(f"| `/api/{page}` | {seconds:.2f} s |", flush=True)
        if not (args.url or args.totals_only):
            size = Path(folder, "ledger.sqlite").stat().st_size
            print(f"{size / args.requests:.0f} bytes a request")


if __name__ == "__main__":
    main()
