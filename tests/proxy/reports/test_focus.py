import csv
import io
import json
import random
from decimal import Decimal

import pytest

from tests.support.books import NOON, entry
from tests.support.month_end import run

REQUIRED = """BilledCost EffectiveCost ListCost ContractedCost BillingAccountId BillingAccountName
BillingCurrency BillingPeriodStart BillingPeriodEnd ChargePeriodStart ChargePeriodEnd ChargeCategory
ChargeDescription PricingQuantity PricingUnit InvoiceIssuerName ProviderName PublisherName
ServiceName ServiceCategory""".split()


def focus(books, *options, **settings):
    outcome = run(books, "report", "--month", "2027-01", "--format", "focus", *options, **settings)
    return list(csv.DictReader(io.StringIO(outcome.stdout))), outcome.stderr


@pytest.mark.parametrize("by", ["", "user", "session", "upstream", "tag:customer"])
def test_billed_cost_adds_up_to_the_reports_total(books, by):
    pick = random.Random(17).choice
    books.add(
        *(
            entry(
                NOON + pick(range(5)) * 86_400,
                usd=pick([None, 0, 1e-9, 0.1234567, 3]),
                **{name: pick("ab") for name in ("app", "model", "end_user")},
                session=pick([None, "s"]),
                upstream=pick(["u", "removed"]),
                tags=pick([{}, {"customer": "acme"}]),
            )
            for _ in range(200)
        )
    )
    rows, _ = focus(books, *(("--by", by) if by else ()))
    total = books.report()["totals"]["cost_usd"]
    assert sum(Decimal(row["BilledCost"]) for row in rows) == Decimal(str(total))
    assert all(row[name] for row in rows for name in REQUIRED)
    assert {row["ChargeClass"] for row in rows} == {""}


def test_unpriced_calls_are_never_free(books):
    books.add(entry(model="new", usd=None), entry(), entry(usd=None))
    [row], notes = focus(books)
    assert (row["BilledCost"], row["x_UnpricedCalls"]) == ("1", "1")
    assert "1 unpriced" in row["ChargeDescription"]
    assert "left out" in notes


def test_names_stay_text_and_periods_are_in_utc(books):
    books.configure(timezone="Asia/Shanghai")
    books.add(entry(app='=cmd,"客服"', model="@m"))
    [row], _ = focus(books, timezone="Asia/Shanghai")
    assert (row["x_App"], row["x_Model"]) == ('\'=cmd,"客服"', "'@m")
    assert json.loads(row["Tags"]) == {"app": '=cmd,"客服"', "model": "@m"}
    assert row["ChargePeriodStart"] == "2027-01-12T16:00:00Z"
    assert row["BillingPeriodEnd"] == "2027-01-31T16:00:00Z"
    assert "a policy has none" in focus(books, "--by", "policy")[1]
