"""Makes text from the config file safe to print. A typo can put a secret anywhere in it."""

import re

HIDDEN = "…"

_AFTER_A_SECRETS_NAME = re.compile(
    r"\b(api[_-]?key|keys|admin_token|secret|password|redis_url|ledger_url)[:=].*", re.IGNORECASE
)
_LIKE_A_KEY = re.compile(r"\b(?:sk|tw)[-_](?=[\w-]*[\dA-Z])[\w-]{6,}|[A-Za-z0-9]{24,}")
_AFTER_A_NAME = re.compile(r"[^\w./*@?-].*", re.DOTALL)
_QUOTED = re.compile(r"""(['"])(.*?)\1""")
_YAML_SYNTAX = re.compile(r"\\?.?|<[a-z ]+>")


def shown_value(text: str) -> str:
    """A value that is no secret, unless it has swallowed the next setting."""
    return _LIKE_A_KEY.sub(HIDDEN, _AFTER_A_SECRETS_NAME.sub(rf"\1{HIDDEN}", text))


def shown_key(key: str) -> str:
    """With no space after its colon, `api_key:SECRET` is all one key."""
    return shown_value(_AFTER_A_NAME.sub(HIDDEN, key))


def shown_syntax_error(problem: str) -> str:
    """The parser quotes aliases, tags and scalars, any of which may be an unquoted secret."""
    return _QUOTED.sub(
        lambda quoted: quoted[0] if _YAML_SYNTAX.fullmatch(quoted[2]) else HIDDEN, problem
    )
