"""What a budget for each of 10,000 people costs a request: `python -m benchmarks.people`.

Needs Linux, two cores and `wrk`. Each request is the next person's, and everyone has spent
something already. The proxies take turns, and a ratio compares turns of the same round.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.rig import Rig, request_of, show, show_head
from tests.support.books import Books, entry
from tokenweir.access.keys import key_hash
from tokenweir.ledger.issued_keys import KeyRow, add_keys

PEOPLE = 10_000
BUDGET = {"monthly_usd": 1_000_000}


def start(rig, app, headers, named_by=None):
    data_dir, now = Path(tempfile.mkdtemp(dir=rig.folder)), time.time()
    books, names = Books(data_dir=data_dir), [f"user-{n}" for n in range(PEOPLE)]
    with closing(books.database):
        if named_by:
            books.add(
                *(entry(now, 0.01, end_user=n, allowance=n, named_by=named_by) for n in names)
            )
        if named_by == "key":
            with books.database.connect() as connection:
                add_keys(
                    connection, [KeyRow(key_hash(f"tw-{n}"), "shop", n, now, None) for n in names]
                )
    server = rig.tokenweir(data_dir=str(data_dir), apps={"shop": app})
    return server._replace(headers=headers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3, help="length of one measurement")
    parser.add_argument("--rounds", type=int, default=9, help="ratios to take the median of")
    args = parser.parse_args()
    shared, each = {"keys": ["benchmark"]}, {"per_user": {"budget": BUDGET}}
    with Rig() as rig:
        servers = [
            start(rig, shared | {"budget": BUDGET}, {}),
            start(
                rig, each | {"issued_keys": True}, {"Authorization": "Bearer tw-user-NTH"}, "key"
            ),
            start(rig, each | shared, {"x-tokenweir-user": "user-NTH"}, "caller"),
        ]
        show_head("Time a request takes", "One budget, µs", "Issued keys", "Names in a header")
        for label, size in (("300 B", 300), ("20 KB", 20_000)):
            body, rounds = request_of(size), []
            for turn in range(-1, args.rounds):  # the first round warms up
                micros = {}
                for at in (n % len(servers) for n in range(turn, turn + len(servers))):
                    load = rig.load(servers[at], body, args.seconds, cycle=PEOPLE)
                    micros[at] = 1e6 / load.per_second
                rounds += [micros] if turn >= 0 else []
            ratios = [[micros[at] / micros[0] for micros in rounds] for at in (1, 2)]
            show(
                label,
                round(statistics.median(micros[0] for micros in rounds)),
                *(f"×{statistics.median(r):.2f} ({min(r):.2f} to {max(r):.2f})" for r in ratios),
            )


if __name__ == "__main__":
    main()
