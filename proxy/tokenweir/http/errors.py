"""The proxy's own errors, in the format of the API that was called."""

import msgspec
from multidict import CIMultiDict

from tokenweir.http.headers import SHOULD_RETRY

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        param: str | None = None,
        *,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.headers = CIMultiDict({"Content-Type": "application/json"})
        if retry_after is not None:
            self.headers["Retry-After"] = str(retry_after)
        elif status < 500:
            self.headers[SHOULD_RETRY] = "false"

    def body(self, endpoint: str = "") -> bytes:
        """In Anthropic's format on the paths of its Messages API."""
        message = str(self).encode(errors="replace").decode()
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        error = {"message": message, "type": kind, "param": self.param, "code": self.code}
        if endpoint.partition("/")[0] != "messages":
            return msgspec.json.encode({"error": error})
        error["type"] = _ANTHROPIC_TYPES.get(
            self.status, kind if self.status < 500 else "api_error"
        )
        return msgspec.json.encode({"type": "error", "error": error})


def bad_request(message: str, param: str | None = None) -> ApiError:
    return ApiError(400, "invalid_request", message, param)
