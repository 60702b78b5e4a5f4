"""Our speed beside a bare aiohttp relay, and other proxies: `python -m benchmarks.speed`.

Needs Linux, two cores, `wrk` and `redis-server`. A request repeats its history and ends in a
message never seen before.
"""

import argparse
import statistics
from pathlib import Path

from benchmarks import peers
from benchmarks.rig import CONNECTIONS, Rig, request_of, show, show_head
from benchmarks.servers import CHUNKS
from tests.support.redis import RedisServer

REQUESTS = {
    "300 B": request_of(300),
    "20 KB": request_of(20_000),
    "20 KB with tool results": request_of(20_000, "agent"),
    "400 KB": request_of(400_000),
}


def requests_a_second(rig, servers, body, seconds, rounds):
    """The servers take turns, so that a change in the machine's mood meets them all."""
    # What is in flight at the end does not count, so a slow server gets fewer connections.
    widths = [CONNECTIONS if rig.load(each, body, 1, 4).per_second > 300 else 4 for each in servers]
    rates = [
        [
            rig.load(each, body, seconds, n).per_second
            for each, n in zip(servers, widths, strict=True)
        ]
        for _ in range(rounds)
    ]
    return [round(statistics.median(each)) for each in zip(*rates, strict=True)]


def micros_a_chunk(rig, server, seconds):
    before = server.cpu_seconds()
    streams = rig.load(server, request_of(300, stream=True), seconds, connections=4).requests
    return (server.cpu_seconds() - before) / max(1, streams) / CHUNKS * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="a folder to install the other proxies in")
    parser.add_argument("--seconds", type=int, default=3, help="length of one measurement")
    parser.add_argument("--rounds", type=int, default=3, help="measurements to take the median of")
    args = parser.parse_args()
    if args.peers:
        peers.install(args.peers)
    with Rig() as rig:
        rig.callback((redis := RedisServer(rig.folder)).kill)
        named = {"tokenweir": rig.tokenweir(), "With Redis": rig.tokenweir(redis_url=redis.url)}
        named["Bare relay"] = rig.bare_relay()
        named |= peers.start(rig, args.peers.resolve()) if args.peers else {}
        servers, medium = list(named.values()), REQUESTS["20 KB"]
        show_head("", *named)
        show("Seconds to ready", *(f"{each.seconds_to_ready:.1f}" for each in servers))
        show("Idle memory, MB", *(round(each.megabytes()) for each in servers))
        for label, body in REQUESTS.items():
            show(
                f"Requests/s, {label}",
                *requests_a_second(rig, servers, body, args.seconds, args.rounds),
            )
        direct, *waits = (rig.load(each, medium, 2, 1).median_ms for each in (rig.vendor, *servers))
        show("Added median latency at 20 KB, ms", *(f"{wait - direct:.2f}" for wait in waits))
        show(
            "CPU per streamed chunk, µs",
            *(f"{micros_a_chunk(rig, each, args.seconds):.0f}" for each in servers),
        )


if __name__ == "__main__":
    main()
