"""Follows a batch through the relayed calls: its upload, its creation and its results.

A batch holds its estimate against the budgets until its results pass through, and is booked then.
"""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing, suppress
from datetime import date

import msgspec
from msgspec import Raw

from tokenweir.access.people import People
from tokenweir.apis import batches, sizing
from tokenweir.apis.raw_json import read_field, split_body
from tokenweir.config.money import Budget
from tokenweir.http.errors import ApiError
from tokenweir.ledger.days import day_of
from tokenweir.pipeline.attempt import Attempt
from tokenweir.pipeline.context import RequestContext
from tokenweir.pipeline.estimates import estimate_cost
from tokenweir.telemetry.entry import Entry, NamedBy
from tokenweir.upstreams.charges import SNAPSHOT_SUFFIX, price_call
from tokenweir.upstreams.upstream import Upstream
from tokenweir.util.private_files import private_file
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.memo import offload
from tokenweir_policies.core.records import store_key

_BATCHES = re.compile(r"(?:messages/)?batches")
_STATUS = re.compile(r"batches(?:/[^/]+)?")
_RESULTS = re.compile(r"files/([^/]+)/content|messages/batches/([^/]+)/results")
_ENDED = ("completed", "failed", "expired", "cancelled")
_MAX_OBJECT_BYTES = 2**20
_BOOKED_SECONDS = 35 * 86_400


class _Held(msgspec.Struct):
    app: str
    team: str | None
    cost: int
    day: date
    end_user: str | None = None
    named_by: NamedBy = "caller"
    allowance: str | None = None
    tags: dict[str, str] = {}


class BatchStep:
    """One relayed call that says something about a batch."""

    def __init__(
        self, request: RequestContext, upstream: Upstream, fields: Mapping[str, Raw]
    ) -> None:
        self._request, self._upstream, self._fields = request, upstream, fields
        self._services, self._store = request.services, request.services.store
        self._today = day_of(request.entry.time, request.services.config.timezone)
        self._pending = bytearray()

    async def estimate(self) -> int | None:
        """What the call may cost. None if that cannot be known."""
        return None

    async def watch(self, chunks: AsyncGenerator[bytes], attempt: Attempt) -> AsyncGenerator[bytes]:
        """Passes the reply on. Its last piece waits until the step is recorded."""
        last = b""
        async with aclosing(chunks):
            async for chunk in chunks:
                self._feed(chunk)
                if last:
                    yield last
                last = chunk
        await self._finish(attempt)
        yield last

    def _feed(self, chunk: bytes) -> None:
        if len(self._pending) < _MAX_OBJECT_BYTES:
            self._pending += chunk

    async def _finish(self, attempt: Attempt) -> None:
        raise NotImplementedError

    def _reply(self) -> Mapping[str, Raw]:
        with suppress(ApiError):
            return split_body(bytes(self._pending)).fields
        return {}

    def _key(self, kind: bytes, vendors_id: str | None) -> bytes:
        """A vendor's ids are unique, and any of its callers may fetch a batch that another made."""
        return store_key(self._upstream.name.encode(), kind, (vendors_id or "").encode())

    async def _held(self, batch_id: str) -> _Held | None:
        [stored] = await self._store.get_many([self._key(b"held", batch_id)])
        return msgspec.msgpack.decode(stored, type=_Held) if stored else None

    async def _release(self, batch_id: str) -> None:
        held = await self._held(batch_id)
        if held and await self._store.claim(self._key(b"released", batch_id), _BOOKED_SECONDS):
            self._services.budgets.hold_for_batch(self._budgets_of(held), -held.cost, held.day)

    def _budgets_of(self, held: _Held) -> list[Budget]:
        owners = ("app", held.app), ("team", held.team)
        config = self._services.config
        budgets = [each for each in config.budgets() if each[:2] in owners]
        if held.allowance is not None:
            budgets += People(config, held.app).person(held.named_by, held.allowance).budgets
        return budgets

    def _cost_of(self, requests: Iterable[batches.BatchRequest]) -> int | None:
        total = 0
        for fields, has_output in requests:
            tokens, attached = sizing.input_tokens(fields)
            estimate = estimate_cost(
                self._upstream,
                read_field(fields, "model", str) or "",
                fields,
                self._request.entry.time,
                tokens=tokens,
                attached_tokens=attached,
                cap=sizing.output_cap(fields) if has_output else 0,
                tier="batch",
            )
            if not estimate.is_known:
                return None
            total += estimate.cost()
        return min(total, 2**60) or None


class _Upload(BatchStep):
    async def _finish(self, attempt: Attempt) -> None:
        upload = self._request.body
        cost = await offload(len(upload), lambda: self._cost_of(batches.requests_in_file(upload)))
        if cost is not None:
            self._store.put(self._key(b"file", read_field(self._reply(), "id", str)), b"%d" % cost)


class _Creation(BatchStep):
    _cost: int | None = None

    async def estimate(self) -> int | None:
        if not self._request.caller.budgets:
            return None
        if file_id := read_field(self._fields, "input_file_id", str):
            [stored] = await self._store.get_many([self._key(b"file", file_id)])
            self._cost = int(stored) if stored else None
        else:
            requests = batches.requests_in_body(self._fields)
            self._cost = await offload(len(self._request.body), lambda: self._cost_of(requests))
        return self._cost

    async def _finish(self, attempt: Attempt) -> None:
        entry, batch_id = self._request.entry, read_field(self._reply(), "id", str)
        if self._cost is not None or entry.tags:
            person = entry.end_user, entry.named_by, entry.allowance
            held = _Held(entry.app, entry.team, self._cost or 0, self._today, *person, entry.tags)
            self._store.put(self._key(b"held", batch_id), msgspec.msgpack.encode(held))
        if self._cost is not None:
            budgets = self._request.caller.budgets
            self._services.budgets.hold_for_batch(budgets, self._cost, self._today)
            attempt.give_back_reservation()


class _Status(BatchStep):
    """OpenAI's results are a file, which only the batch's status names."""

    async def _finish(self, attempt: Attempt) -> None:
        reply = dict(self._reply())
        for batch in read_field(reply, "data", list[dict[str, Raw]]) or [reply]:
            batch_id, file_id = (read_field(batch, n, str) for n in ("id", "output_file_id"))
            if batch_id and file_id:
                self._store.put(self._key(b"results", file_id), batch_id.encode())
            elif batch_id and read_field(batch, "status", str) in _ENDED:
                await self._release(batch_id)  # it has no results, so nothing is billed


class _Results(BatchStep):
    def __init__(self, request: RequestContext, upstream: Upstream, results_id: str) -> None:
        super().__init__(request, upstream, {})
        self._id, self._rows = results_id, dict[str, Entry]()

    def _feed(self, chunk: bytes) -> None:
        self._pending += chunk
        if b"\n" in chunk:
            *lines, self._pending = self._pending.split(b"\n")
            for line in lines:
                self._add(bytes(line))
        elif len(self._pending) > self._request.max_body_bytes:
            self._pending.clear()

    def _add(self, line: bytes) -> None:
        if (result := batches.read_result(line)) is None:
            return
        entry = self._request.entry
        model, report = result
        # The request is long gone, but it will have named the model without its date.
        requested = SNAPSHOT_SUFFIX.sub("", model)
        charge = price_call(self._upstream, requested, report, entry.time, Usage, is_batch=True)
        row = msgspec.structs.replace(entry, kind="batch", attempts=0, vendor_request_id=None)
        charge.book_on(row)
        row.model = row.served_model
        if (total := self._rows.setdefault(row.model, row)) is not row:
            total.add_charge(row)
            total.baseline = total.cost

    async def _finish(self, attempt: Attempt) -> None:
        self._add(bytes(self._pending))
        # A client that leaves now must not stop the booking halfway.
        await asyncio.shield(self._book())

    async def _book(self) -> None:
        services, rows = self._services, self._rows.values()
        [named] = await self._store.get_many([self._key(b"results", self._id)])
        batch_id = named.decode() if named else self._id
        held = await self._held(batch_id)
        if rows and await self._claim_booking():
            for row in rows:
                if held:  # whoever made the batch pays, whoever fetches its results
                    row.app, row.team = held.app, held.team
                    row.end_user, row.named_by = held.end_user, held.named_by
                    row.allowance, row.tags = held.allowance, held.tags
                services.recorder.book(row)
            budgets = self._budgets_of(held) if held else self._request.caller.budgets
            services.budgets.spend(budgets, sum(row.cost or 0 for row in rows), self._today)
        if all(row.cost is not None for row in rows):
            await self._release(batch_id)

    async def _claim_booking(self) -> bool:
        """The store decides between replicas, and a file outlasts a restart without Redis."""
        key = self._key(b"booked", self._id)
        path = self._services.config.data_dir / "batches" / hashlib.sha256(key).hexdigest()[:32]
        if await asyncio.to_thread(path.exists) or not await self._store.claim(
            key, _BOOKED_SECONDS
        ):
            return False
        with suppress(OSError):  # a full disk is reported by the ledger, and must not lose a cost
            await asyncio.to_thread(private_file, path)
        return True


def batch_step(
    request: RequestContext, upstream: Upstream, fields: Mapping[str, Raw]
) -> BatchStep | None:
    endpoint, has_budgets = request.entry.endpoint, bool(request.caller.budgets)
    if request.http.method == "GET":
        if found := _RESULTS.fullmatch(endpoint):
            return _Results(request, upstream, found[1] or found[2])
        if _STATUS.fullmatch(endpoint):
            return _Status(request, upstream, fields)
    elif request.http.method == "POST":
        if (has_budgets or request.entry.tags) and _BATCHES.fullmatch(endpoint):
            return _Creation(request, upstream, fields)
        if has_budgets and endpoint == "files" and b"custom_id" in request.body:
            return _Upload(request, upstream, fields)
    return None
