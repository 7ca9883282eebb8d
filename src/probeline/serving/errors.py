"""What a client is told when its request fails."""

import json
from typing import Any

from probeline._util.progress import log

CODES = {
    401: "invalid_api_key",
    403: "permission_denied",
    404: "not_found",
    405: "method_not_allowed",
    408: "request_timeout",
    413: "request_too_large",
    429: "rate_limit_exceeded",
    500: "monitoring_failed",
    503: "shutting_down",
}


class RequestError(Exception):
    """An error whose message is meant for the client. `code` defaults to the status's, and `param` names a field."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code or CODES.get(status), param

    def bare(self) -> "RequestError":
        """A copy without the traceback or the cause."""
        return RequestError(self.status, str(self), self.code, self.param)


def error_response(error: Exception) -> tuple[int, dict[str, Any]]:
    """The status and the body, in OpenAI's form. The cause of any other error goes to the server's log alone."""
    if not isinstance(error, RequestError):
        log.error("A request failed: %s: %s", type(error).__name__, error)
        error = RequestError(500, "The request could not be monitored, so it failed. The server's log says why.")
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    return error.status, {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}


def stream_event(content: dict[str, Any]) -> str:
    return f"data: {json.dumps(content)}\n\n"
