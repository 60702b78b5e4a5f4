"""Stands in for servers whose real name matters. No call to them reaches a socket."""

from contextlib import contextmanager
from unittest.mock import Mock

from aiohttp import ClientResponse
from aioresponses import CallbackResult, aioresponses
from multidict import CIMultiDict, CIMultiDictProxy

from tests.support.vendor import Received


class _Response(ClientResponse):
    """aioresponses 0.7.9 leaves out an argument that aiohttp 3.14 requires."""

    def __init__(self, *arguments, **named):
        named.setdefault("stream_writer", Mock(output_size=0))
        super().__init__(*arguments, **named)


class Hosts:
    def __init__(self, mock):
        self._mock = mock

    def answer(self, url, **reply):
        """Answers every POST to exactly this URL. Returns the list that they are added to."""
        received = []

        def record(url, *, headers, data, **options):
            headers = CIMultiDictProxy(CIMultiDict(headers))
            received.append(Received("POST", url.path_qs, headers, data))
            return CallbackResult(response_class=_Response, **reply)

        self._mock.post(url, callback=record, repeat=True)
        return received

    @property
    def called(self):
        """Every URL beyond loopback that was asked for, answered or not."""
        return {str(url) for _, url in self._mock.requests}


@contextmanager
def mocked_hosts():
    """A call to any other URL beyond loopback fails as a refused connection."""
    with aioresponses(passthrough=["http://127.0.0.1:"]) as mock:
        yield Hosts(mock)
