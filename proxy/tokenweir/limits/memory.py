"""The requests that this process holds, and their bodies."""

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tokenweir.config.model import Config
from tokenweir.http.errors import ApiError, bad_request

MB = 2**20
SPARE_SHARE = 0.75
"""Past this share of a limit, the proxy makes no calls of its own."""


class InFlightRequests:
    def __init__(self) -> None:
        self.requests = self.bytes = 0

    async def read(self, request: web.BaseRequest, config: Config) -> bytes:
        """The body counts in `bytes` until the caller subtracts it."""
        chunks, size, max_bytes = [], 0, config.max_body_mb * MB
        try:
            if (request.content_length or 0) > max_bytes:
                raise _too_large(config)
            while chunk := await request.content.readany():
                chunks.append(chunk)
                size += len(chunk)
                self.bytes += len(chunk)
                if size > max_bytes:
                    raise _too_large(config)
                if size < self.bytes > config.max_in_flight_mb * MB:
                    raise overloaded("The proxy has reached its memory limit for requests.")
                if request.content.at_eof():
                    break
        except BaseException as error:
            self.bytes -= size
            if isinstance(error, web.RequestPayloadError | HttpProcessingError):
                raise bad_request(
                    "The body does not match its Content-Encoding or length."
                ) from None
            raise
        return b"".join(chunks)

    def has_spare_room(self, config: Config) -> bool:
        return self.bytes < SPARE_SHARE * config.max_in_flight_mb * MB


def overloaded(message: str) -> ApiError:
    return ApiError(503, "overloaded", message, retry_after=1)


def _too_large(config: Config) -> ApiError:
    message = f"The request is larger than {config.max_body_mb:g} MB."
    return ApiError(413, "request_too_large", message)
