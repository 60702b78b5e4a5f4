import csv
import io
from datetime import datetime, timedelta

import pytest

from tests.support.people import Operator
from tokenweir.access.keys import key_hash


def test_keys_are_issued_listed_and_revoked(tmp_path, ledger_settings):
    operator = Operator(tmp_path, **ledger_settings)
    first = operator.keys("new", "--app", "coding", "--user", "u1", "--expires", "90d")
    second, _ = operator.issue("u2"), operator.issue("u3")
    created, expires = (datetime.fromisoformat(first[name]) for name in ("created", "expires"))
    assert (expires - created, first["id"]) == (timedelta(90), key_hash(first["key"])[:12])
    assert operator.keys("list", "--user", "u1") == [{k: first[k] for k in first if k != "key"}]

    assert operator.run("keys", "revoke", first["id"], "unknown").exit_code == 1
    assert [row["status"] for row in operator.keys("list")] == ["active"] * 3
    assert [row["user"] for row in operator.keys("revoke", first["id"], second)] == ["u1", "u2"]
    assert [row["status"] for row in operator.keys("list")] == ["revoked", "revoked", "active"]
    operator.keys("revoke", "--app", "coding", "--user", "u3")
    assert operator.run("keys", "list").stdout.count("revoked") == 3


def test_only_the_hash_is_stored(operator, tmp_path):
    key = operator.issue("u1")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").iterdir())
    assert (key.encode() in stored, key_hash(key).encode() in stored) == (False, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_names_issues_one_key_to_each(operator, tmp_path, encoding):
    names = tmp_path / "names.txt"
    names.write_bytes('u1\r\n\r\n  用户 \r\nu1\r\n"u, 3"\r\n=1+1'.encode(encoding))
    options = "--app", "coding", "--users-file", names, "--format", "csv"
    printed = operator.run("keys", "new", *options).stdout_bytes.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [row["user"] for row in rows] == ["u1", "用户", "u, 3", "'=1+1"]
    assert len({row["key"] for row in rows}) == len(operator.keys("list")) == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"u1\nu\t2\n", "names.txt:2: "), (b"\r\n", "holds no name"), (b"\xe9a", "as UTF-8")],
)
def test_a_bad_file_issues_nothing(operator, tmp_path, content, message):
    (names := tmp_path / "names.txt").write_bytes(content)
    outcome = operator.run("keys", "new", "--app", "coding", "--users-file", names)
    assert (outcome.exit_code, message in outcome.stderr, operator.keys("list")) == (1, True, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("new --user u1", "needs --app"),
        ("new --app coding", "--user or --users-file"),
        ("new --app typo --user u1", "no app named `typo`"),
        ("new --app shop --user u1", "apps.shop.issued_keys: true"),
        ("new --app coding --user u1 --expires 90", "such as 90d"),
        ("revoke --app coding", "give either ids"),
        ("revoke --user u9", "`u9` has no issued key"),
    ],
)
def test_a_mistake_names_its_remedy(operator, arguments, message):
    outcome = operator.run("keys", *arguments.split())
    assert (outcome.exit_code, message in outcome.stderr) == (1, True)
