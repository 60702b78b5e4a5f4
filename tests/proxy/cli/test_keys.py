import csv
import io
from datetime import datetime, timedelta

import pytest

from tests.support.people import Operator
from tokenweir.access.keys import key_hash, new_key
from tokenweir.cli import keys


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
        ("new --app coding --user u1 --expires 100000d", "1 to 99999"),
        ("list --app typo", "no app named `typo`"),
        ("revoke --app coding", "give either ids"),
        ("revoke --user u9", "`u9` has no issued key"),
    ],
)
def test_a_mistake_names_its_remedy(operator, arguments, message):
    outcome = operator.run("keys", *arguments.split())
    assert (outcome.exit_code, message in outcome.stderr) == (1, True)


@pytest.mark.parametrize(
    ("file", "text", "people"),
    [
        ("names.txt", '# team\nu, 1\n#u2\n"#3"', ["u, 1", "#3"]),
        ("names.csv", 'u1,,\n,,\n"u, 2",,', ["u1", "u, 2"]),
        ("names.txt", "u\u00a01\nu 1 \u200b\nJose\u0301\nJos\u00e9", ["u 1", "Jos\u00e9"]),
    ],
)
def test_only_the_people_in_a_file_get_keys(operator, tmp_path, file, text, people):
    (names := tmp_path / file).write_bytes(text.encode())
    issued = operator.keys("new", "--app", "coding", "--users-file", names)
    assert [row["user"] for row in issued] == people


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("names.csv", b"u1\nu2,u2@example.com", "names.csv:2: this line has several columns"),
        ("names.CSV", b"u1;sales", "several columns"),
        ("names.txt", b'"u1","sales"', "several columns"),
        ("names.txt", "u1\nu2".encode("utf-16-le"), "as UTF-8"),
    ],
)
def test_a_table_is_not_taken_for_names(operator, tmp_path, file, content, message):
    (names := tmp_path / file).write_bytes(content)
    outcome = operator.run("keys", "new", "--app", "coding", "--users-file", names)
    assert (outcome.exit_code, message in outcome.stderr, operator.keys("list")) == (1, True, [])


def test_a_key_never_becomes_a_name(operator, tmp_path):
    key = new_key()
    (names := tmp_path / "names.txt").write_text(f"u1 {key}")
    for given in ("--users-file", names), ("--user", key):
        outcome = operator.run("keys", "new", "--app", "coding", *given)
        assert ("holds a key" in outcome.stderr, key in outcome.output) == (True, False)


def test_a_name_is_revoked_as_it_looks(operator):
    operator.issue("Jose\u0301\u200b")
    operator.issue("Jos\u00e9")
    assert len(operator.keys("revoke", "--user", "Jos\u00e9")) == 2


def test_keys_that_cannot_be_printed_are_revoked(operator, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(keys, "_print", full_disk)
        outcome = operator.run("keys", "new", "--app", "coding", "--user", "u1")
    assert "revoked: No space left" in outcome.stderr
    assert [row["status"] for row in operator.keys("list")] == ["revoked"]


def test_a_name_that_was_stored_as_given_can_be_revoked(operator, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(keys, "_names", lambda *_: ["u1\u200b"])
        operator.issue("u1")
    assert [row["status"] for row in operator.keys("revoke", "--user", "u1")] == ["revoked"]
