"""What a client is told when its request fails."""

from typing import Any

from probeline._util.errors import ProbelineError
from probeline._util.progress import log


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def problem(error: Exception) -> tuple[int, dict[str, Any]]:
    """An error in OpenAI's form. The cause of a failure goes to the server's log alone."""
    if isinstance(error, Refusal):
        status, message = error.status, str(error)
    else:
        log.error("A request failed: %s: %s", type(error).__name__, error)
        status, message = 500, "The request could not be monitored, so it failed. The server's log says why."
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return status, {"error": {"message": message, "type": kind, "param": None, "code": None}}


def bad_messages(error: ProbelineError, name: str) -> Refusal:
    """`error` is about the chat's row, whose `name` means nothing to the client."""
    return Refusal(400, f"messages: {str(error).removeprefix(f'Row {name}: ').rstrip('.')}.")
