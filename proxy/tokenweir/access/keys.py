"""The proxy's own keys: making them, and knowing which are valid now. All of it is in memory."""

import hashlib
import re
import secrets
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tokenweir.config.model import DEFAULT_APP, Config
from tokenweir.http.errors import ApiError

HASHED = "sha256:"
_OUR_PREFIX = re.compile(r"(?<![\w-])tw-", re.IGNORECASE)
# A whole key, with one slip in its prefix.
_OUR_SHAPE = re.compile(r"(?:.?w-|t.?-|tw.?|wt-|t-w|t.w-|.tw-)[\w-]{43}", re.IGNORECASE)
_KEY_IN_TEXT = re.compile(r"(?<![\w-])tw-[\w-]{43}(?![\w-])", re.ASCII)
_KEY_IN_QUERY = re.compile(r"=tw-[\w-]{40}")


class Grant(NamedTuple):
    """What a key opens."""

    app: str
    user: str | None = None
    """None for a key from the config."""
    expires: float | None = None
    revoked: float | None = None

    def status(self, now: float) -> str:
        if self.revoked is not None:
            return "revoked"
        return "expired" if self.expires is not None and self.expires <= now else "active"


class KeyRing:
    """Outlives reloads, so that work which outlasts its request can ask again."""

    def __init__(self, config: Config, clock: Callable[[], float] = time.time) -> None:
        self.issued: dict[str, Grant] | None = None
        """By hash. None until they have been read."""
        self._clock = clock
        self._ever_configured = set[str]()
        self.use(config)

    def use(self, config: Config) -> None:
        keys = {
            key.get_secret_value(): name for name, app in config.apps.items() for key in app.keys
        }
        self._configured = {key_hash(key): Grant(name) for key, name in keys.items()}
        self._ever_configured.update(self._configured)
        plain = [key for key in keys if not key.startswith(HASHED)]
        self._near_lengths = {len(key) + slip for key in plain for slip in (-1, 0, 1)}
        self._near_keys = {near for key in plain for near in _with_one_dropped(key)}
        self._issuing = {name for name, app in config.apps.items() if app.issued_keys}
        self._keyless = {DEFAULT_APP, *config.apps} - self._issuing - set(keys.values())

    def find(self, credentials: Iterable[str], query: str) -> tuple[str, Grant] | None:
        """The hash and grant of the valid key among these. None if all are the caller's own.

        Raises for anything that may be one of ours and is not valid, so that no vendor gets it.
        """
        refusal = None
        for key in map(without_bearer, credentials):
            digest = sha256(key).hex() if self._ever_configured or self.issued else ""
            if grant := self._grant(digest):
                if (problem := self._problem(grant)) is None:
                    return digest, grant
                refusal = invalid_key(problem)
            elif not refusal and (digest in self._ever_configured or self._resembles_ours(key)):
                refusal = self._unknown_key()
        if refusal:
            raise refusal
        if query and _KEY_IN_QUERY.search(query):
            raise invalid_key("Send a key of this proxy in a header, and not in the URL.")
        return None

    def admits(self, app: str, digest: str | None) -> bool:
        """`digest` is None for a caller with no key of ours."""
        if digest is None:
            return app in self._keyless
        grant = self._grant(digest)
        return grant is not None and grant.app == app and self._problem(grant) is None

    def _grant(self, digest: str) -> Grant | None:
        # An issued key comes first, so that pasting its hash into the config cannot revive it.
        return (self.issued or {}).get(digest) or self._configured.get(digest)

    def _problem(self, grant: Grant) -> str | None:
        if grant.user is None:
            return None
        if (status := grant.status(self._clock())) != "active":
            return f"This key is {status}. Ask an operator for a new one."
        if grant.app not in self._issuing:
            return f"The app `{grant.app}` does not accept issued keys; see `issued_keys`."
        return None

    def _resembles_ours(self, key: str) -> bool:
        if _OUR_PREFIX.search(key) or _OUR_SHAPE.fullmatch(key):
            return True
        is_near = len(key) in self._near_lengths
        return is_near and not self._near_keys.isdisjoint(_with_one_dropped(key))

    def _unknown_key(self) -> ApiError:
        if self._issuing and self.issued is None:
            message = "This key cannot be checked until the ledger's database answers."
            return ApiError(503, "ledger_unavailable", message, retry_after=5)
        return invalid_key("This proxy does not know this key. Check that it was copied whole.")


def invalid_key(message: str) -> ApiError:
    return ApiError(401, "invalid_api_key", message)


def new_key() -> str:
    return f"tw-{secrets.token_urlsafe(32)}"


def holds_a_key(text: str) -> bool:
    return _KEY_IN_TEXT.search(text) is not None


def key_hash(configured: str) -> str:
    if configured.startswith(HASHED):
        return configured.removeprefix(HASHED).lower()
    return sha256(configured).hex()


def without_bearer(credential: str) -> str:
    return credential[7:].strip() if credential[:7].lower() == "bearer " else credential


def sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogateescape")).digest()


def _with_one_dropped(key: str) -> list[str]:
    """Two keys that are one slip apart have one of these in common."""
    return [key[:at] + key[at + 1 :] for at in range(len(key) + 1)]
