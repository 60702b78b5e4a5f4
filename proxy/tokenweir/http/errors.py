"""The proxy's own errors, in OpenAI's error format."""

import msgspec
from multidict import CIMultiDict

from tokenweir.http.headers import SHOULD_RETRY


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

    def body(self) -> bytes:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        message = str(self).encode(errors="replace").decode()
        error = {"message": message, "type": kind, "param": self.param, "code": self.code}
        return msgspec.json.encode({"error": error})


def bad_request(message: str, param: str | None = None) -> ApiError:
    return ApiError(400, "invalid_request", message, param)
