"""The review page's HTTP server, on loopback only.

Every URL starts with a random token. The Host check stops DNS rebinding, and the Origin check stops other sites'
forms and scripts even if the token leaks.
"""

import errno
import secrets
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from flask import Flask, Response, abort, request
from pydantic import Field, ValidationError
from werkzeug.serving import WSGIRequestHandler, make_server

from textsr.errors import TextsrError
from textsr.review.images import render_line
from textsr.review.session import ReviewLine, ReviewSession
from textsr.settings import Settings

_HOST = "127.0.0.1"
_MAX_TEXT_LENGTH = 5000
_MAX_REQUEST_BYTES = 1 << 16
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Answer(Settings):
    text: Annotated[str, Field(max_length=_MAX_TEXT_LENGTH)] | None


class _SilentRequestHandler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Log nothing, because each URL contains the token."""


def create_app(session: ReviewSession, token: str, special_characters: Sequence[str] = ()) -> Flask:
    """Return the application that serves `session` below /`token`/, with a button for each of `special_characters`."""
    app = Flask(__name__, static_url_path=f"/{token}/static")
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], MAX_CONTENT_LENGTH=_MAX_REQUEST_BYTES)

    @app.before_request
    def check_origin() -> None:
        origin = request.headers.get("Origin")
        if origin != f"http://{request.host}" and (origin or request.method == "POST"):
            abort(403)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_RESPONSE_HEADERS)
        return response

    @app.errorhandler(TextsrError)
    @app.errorhandler(OSError)
    def report_error(error: Exception) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 500

    def get_line(index: int) -> ReviewLine:
        try:
            return session.get_line(index)
        except IndexError:
            abort(404)

    @app.get(f"/{token}/")
    def get_page() -> Response:
        return app.send_static_file("review.html")

    @app.get(f"/{token}/state")
    def get_state() -> dict[str, Any]:
        return session.offer_lines() | {"specialCharacters": list(special_characters)}

    @app.get(f"/{token}/lines/<int:index>.png")
    def get_line_image(index: int) -> Response:
        return Response(render_line(get_line(index), "context" in request.args), mimetype="image/png")

    @app.post(f"/{token}/lines/<int:index>")
    def save_answer(index: int) -> dict[str, Any] | tuple[dict[str, str], int]:
        get_line(index)
        try:
            answer = _Answer.model_validate_json(request.get_data())
        except ValidationError:
            return {"error": f"The text must be valid Unicode, of at most {_MAX_TEXT_LENGTH} characters."}, 400
        session.answer_line(index, answer.text)
        return get_state()

    return app


@contextmanager
def serve_review(session: ReviewSession, port: int, special_characters: Sequence[str] = ()) -> Iterator[str]:
    """Read the pages of `session` and serve it until the block ends, and yield its URL. Port 0 picks a free one.

    Raises:
        TextsrError: `port` is in use.
    """
    token = secrets.token_urlsafe(16)
    app = create_app(session, token, special_characters)
    try:
        listener = socket.create_server((_HOST, port))  # Werkzeug would exit the process if it could not bind
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise TextsrError(f"Port {port} is in use; choose another --port, or omit it.") from error
        raise
    with listener:
        server = make_server(
            _HOST, port, app, threaded=True, request_handler=_SilentRequestHandler, fd=listener.fileno()
        )
        threads = [
            threading.Thread(target=target, daemon=True) for target in (server.serve_forever, session.read_pages)
        ]
        for thread in threads:
            thread.start()
        try:
            yield f"http://{_HOST}:{listener.getsockname()[1]}/{token}/"
        finally:
            session.stop_reading()
            server.shutdown()
            for thread in threads:
                thread.join()
