"""Shares the evidence of trials through the ledger's database, so that it outlives this process."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from tokenweir.ledger import LedgerError
from tokenweir.ledger.writer import Ledger
from tokenweir.util.threads import in_own_thread
from tokenweir_policies.trials.board import TaskBoard, Tasks

_EVERY_SECONDS, _TIMEOUT_SECONDS = 1, 10


class TrialSync:
    def __init__(self, ledger: Ledger, board: TaskBoard, is_needed: Callable[[], bool]) -> None:
        self._ledger, self._board, self._is_needed = ledger, board, is_needed
        self._exchange: asyncio.Task[None] | None = None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            await self._finish()

    async def catch_up(self) -> None:
        """Waits until what has happened so far is shared, or the database has failed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                if self._exchange and not self._exchange.done():
                    await self._finish()
                await self._finish()

    async def _finish(self) -> None:
        """An exchange outlives a caller that gives up, or its events would be added twice."""
        if self._exchange is None or self._exchange.done():
            if not (self._board.unshared or self._is_needed()):
                return
            self._exchange = asyncio.create_task(self._share())
        await asyncio.shield(self._exchange)

    async def _share(self) -> None:
        events = list(self._board.unshared)

        def exchange() -> Tasks:
            from tokenweir.ledger.trials import add_events  # slow to load

            with self._ledger.database().connect() as connection:
                return add_events(connection, events)

        with suppress(LedgerError):  # the alert monitor reports it
            self._board.shared(len(events), await in_own_thread(exchange))
