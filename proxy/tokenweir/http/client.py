"""Outgoing connections."""

import ipaddress
import urllib.request

import aiohttp
from yarl import URL


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # No limit on connections: calls take minutes, and must not queue behind each other.
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Content-Type",),
        read_bufsize=16_384,  # limits what is buffered for a slow client
        max_line_size=65_536,
        max_field_size=65_536,
    )


def proxy_for(url: URL) -> str | None:
    """Follows `HTTPS_PROXY` and `NO_PROXY`. aiohttp would reread them in a thread on each call."""
    host = url.host or ""
    if is_loopback(host) or urllib.request.proxy_bypass(host):
        return None
    proxy = urllib.request.getproxies().get(url.scheme)
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
