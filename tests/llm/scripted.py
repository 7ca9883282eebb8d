"""An OpenAI-compatible server that follows a script, for faults that no real one shows on demand."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def completion(text, finish="stop", top=None, **message):
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    if top:
        likely = [{"token": token, "logprob": value} for token, value in top.items()]
        choice["logprobs"] = {"content": [{"token": text, "top_logprobs": likely}]}
    return {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 2}}


def shown(prompt):
    """The conversation in a judge's prompt."""
    return prompt.partition("<conversation>")[2].partition("</conversation>")[0]


def zebra(prompt):
    return "yes" if "zebra" in shown(prompt) else "no"


@contextmanager
def scripted(answer):
    """`answer(prompt)` gives a reply's text, a body, or `(status, body, headers)`. Yields `url` and `asked`."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            asked.append(request | {"headers": {name.lower(): value for name, value in self.headers.items()}})
            reply = answer(request["messages"][-1]["content"])
            status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
            body = completion(body) if isinstance(body, str) else body
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            with suppress(OSError):  # the client may have given up
                self.send_response(status)
                for name, value in {"content-type": "application/json", "content-length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/v1", asked=asked)
        finally:
            server.shutdown()
