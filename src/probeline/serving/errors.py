"""What a client is told when its request fails."""

import json
from typing import Any

from probeline._util.progress import log


class RequestError(Exception):
    """An error whose message is meant for the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def error_response(error: Exception) -> tuple[int, dict[str, Any]]:
    """The status and the body, in OpenAI's form. The cause of any other error goes to the server's log alone."""
    if isinstance(error, RequestError):
        status, message = error.status, str(error)
    else:
        log.error("A request failed: %s: %s", type(error).__name__, error)
        status, message = 500, "The request could not be monitored, so it failed. The server's log says why."
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return status, {"error": {"message": message, "type": kind, "param": None, "code": None}}


def stream_event(content: dict[str, Any]) -> str:
    return f"data: {json.dumps(content)}\n\n"
