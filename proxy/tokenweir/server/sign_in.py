"""What a visitor without the admin token gets, and how a browser signs in.

Every URL here is relative, since a reverse proxy in front may add a path prefix that we never see.
"""

import base64
import hashlib
import html
import re
from importlib.resources import files
from string import Template
from urllib.parse import parse_qsl

from aiohttp import web

from tokenweir.access.admin_token import SESSION_SECONDS, AdminToken
from tokenweir.access.callers import SESSION_COOKIE
from tokenweir.http.errors import ApiError

_OWN_PAGE = re.compile(r"(?:dashboard|metrics|api/)[!-~]*")
_STYLE = re.compile(r"<style>(.*)</style>", re.DOTALL)


def ask_for_token(request: web.Request) -> web.Response:
    if "text/html" in request.headers.get("accept", ""):
        return _page(request, request.rel_url.raw_path_qs.removeprefix("/"), problem="")
    message = "Send the admin token as a bearer token, or as the password of any user."
    refusal = ApiError(401, "invalid_admin_token", message)
    # A browser answers a Basic challenge to the dashboard's script with a dialog of its own.
    scheme = "Bearer" if "x-requested-with" in request.headers else "Basic"
    refusal.headers["WWW-Authenticate"] = f'{scheme} realm="tokenweir"'
    raise refusal


async def sign_in(request: web.Request, form: bytes, token: AdminToken) -> web.Response:
    fields = dict(parse_qsl(form.decode(errors="replace")))
    wanted = fields.get("next", "")
    wanted = wanted if _OWN_PAGE.fullmatch(wanted) else "dashboard"
    if not token.matches(fields.get("token", "").strip()):
        return _page(request, wanted, problem="That is not the admin token.")
    # With no Path, the cookie belongs to the folder that holds /dashboard, whatever its prefix.
    cookie = f"{SESSION_COOKIE}={await token.start_session()}; Max-Age={SESSION_SECONDS}"
    cookie += "; HttpOnly; SameSite=Lax"
    if any(request.headers.get(h, "").startswith("https") for h in ("origin", "x-forwarded-proto")):
        cookie += "; Secure"
    return web.Response(status=303, headers={"Location": wanted, "Set-Cookie": cookie})


def _page(request: web.Request, wanted: str, problem: str) -> web.Response:
    template = files(__package__).joinpath("sign_in.html").read_text("utf-8")
    root = "../" * (request.rel_url.raw_path.count("/") - 1)
    text = Template(template).substitute(root=root, next=html.escape(wanted), problem=problem)
    # The style is inline, because the dashboard's files need the token too.
    style = base64.b64encode(hashlib.sha256(_STYLE.findall(template)[0].encode()).digest()).decode()
    headers = {
        "WWW-Authenticate": 'Bearer realm="tokenweir"',
        "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{style}'; "
        "img-src data:; form-action 'self'; frame-ancestors 'none'",
    }
    body = text.encode(errors="replace")
    return web.Response(
        status=401, body=body, content_type="text/html", charset="utf-8", headers=headers
    )
