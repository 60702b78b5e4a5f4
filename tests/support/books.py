"""A ledger that a test fills directly."""

from contextlib import contextmanager
from datetime import date, datetime
from zoneinfo import ZoneInfo

from tokenweir.config.model import Config
from tokenweir.ledger.batch import Batch, BatchBuilder
from tokenweir.ledger.database import Database
from tokenweir.reports.queries import Queries
from tokenweir.reports.report import build_report
from tokenweir.reports.selection import Selection
from tokenweir.telemetry.entry import Entry, new_request_id
from tokenweir_policies.core.costs import NANOS_PER_USD, Usage

ALWAYS = Selection(date(2026, 1, 1), date(2030, 1, 1))


def at(moment, zone="UTC"):
    return datetime.fromisoformat(moment).replace(tzinfo=ZoneInfo(zone)).timestamp()


NOON = at("2027-01-13 12:00")


def entry(time=NOON, usd=1, tokens=1000, direct_usd=None, **fields):
    cost = None if usd is None else round(usd * NANOS_PER_USD)
    baseline = cost if direct_usd is None else round(direct_usd * NANOS_PER_USD)
    usual = {"app": "shop", "model": "strong", "status": 200, "usage": Usage(tokens)}
    money = {"cost": cost, "baseline": baseline}
    return Entry(time=time, request_id=new_request_id(time), **usual | money | fields)


class Books:
    def __init__(self, **where):
        self.where = {"upstreams": {"u": {"base_url": "http://127.0.0.1"}}, **where}
        self.configure()
        self.database = Database(self.config)

    def configure(self, **settings):
        self.config = Config(**self.where, **settings)

    def batch(self, *entries):
        batch = Batch()
        BatchBuilder(self.config).enter(batch, entries)
        return batch

    def add(self, *entries):
        self.database.write([self.batch(*entries)])

    @contextmanager
    def queries(self):
        with self.database.connect() as connection:
            yield Queries(connection, self.config)

    def report(self, *by, selection=ALWAYS):
        with self.queries() as queries:
            return build_report(queries, selection, by or ["app"])
