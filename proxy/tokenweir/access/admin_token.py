"""The token that opens the admin pages, and the browser sessions that it starts."""

import base64
import hashlib
import hmac
import re
import secrets
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from tokenweir.access.callers import SESSION_COOKIE
from tokenweir.access.keys import key_hash, sha256, without_bearer
from tokenweir.config.loader import ConfigError
from tokenweir.config.model import Config
from tokenweir.util.private_files import setting_up, write_privately
from tokenweir_policies.core.store import Store

SESSION_SECONDS = 12 * 3600


def token_file(config: Config) -> Path:
    return config.data_dir / "admin_token"


class AdminToken:
    def __init__(self, config: Config, store: Store, clock: Callable[[], float]) -> None:
        """Reads or makes the token's file, if the config has no token."""
        given = config.admin_token
        self._hash = key_hash(given.get_secret_value() if given else _kept(token_file(config)))
        self._store, self._clock = store, clock

    def matches(self, given: str) -> bool:
        return hmac.compare_digest(sha256(given).hex(), self._hash)

    async def admits(self, request: web.BaseRequest) -> bool:
        if self.matches(_password(request.headers.get("authorization", ""))):
            return True
        if not (session := request.cookies.get(SESSION_COOKIE)):
            return False
        ends_at = await self._store.get_latest(self._key(session))
        return ends_at is not None and int(ends_at) > self._clock()

    async def start_session(self) -> str:
        """The cookie's value. It is random, so it reveals nothing of the token."""
        session = secrets.token_urlsafe(32)
        self._store.put(self._key(session), b"%d" % (self._clock() + SESSION_SECONDS))
        # The browser's next request may reach another worker, so wait until Redis has it.
        await self._store.get_latest(self._key(session))
        return session

    def _key(self, session: str) -> bytes:
        """Depends on the token, so that a new token ends every session."""
        return b"admin session " + hashlib.sha256(self._hash.encode() + sha256(session)).digest()


def _kept(path: Path) -> str:
    with setting_up(path.parent):
        token = path.read_text("utf-8-sig", "replace").strip() if path.exists() else ""
        if not token:
            token = f"tw-admin-{secrets.token_urlsafe(32)}"
            write_privately(path, f"{token}\n".encode())
    if not re.fullmatch("[ -~]+", token):
        raise ConfigError(f"{path}: write one line of ASCII text, or delete it to get a new token")
    return token


def _password(authorization: str) -> str:
    """A bearer token, or the password of Basic authentication."""
    if authorization[:6].lower() != "basic ":
        return without_bearer(authorization)
    try:
        return base64.b64decode(authorization[6:]).decode().partition(":")[2]
    except ValueError:
        return ""
