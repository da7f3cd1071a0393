"""The review page's web server. It shows people's faces, so every request needs the token."""

import io
import logging
import secrets
import threading
from contextlib import suppress
from importlib import resources
from typing import Any
from urllib.parse import urlsplit

import flask
import waitress
from pydantic import ValidationError

from kndar.catalog.review_log import ReviewLogEntry
from kndar.core.errors import InputError, KndarError
from kndar.core.types import Span
from kndar.outputs.report.page import read_web_file
from kndar.review.service import ReviewService

MAX_REQUEST_BYTES = 1 << 20
SERVER_THREAD_COUNT = 8
SCRIPTS = ("player.js", "decisions.js", "page.js")
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; "
    "connect-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # so that a browser's cache holds no erased driver
    "X-Content-Type-Options": "nosniff",
}


def _read_review_file(name: str) -> str:
    return (resources.files("kndar.review") / "web" / name).read_text("utf-8")


def create_app(service: ReviewService, token: str) -> flask.Flask:
    """Return the web application, which rejects requests from another origin or without `token`."""
    app = flask.Flask(__name__, static_folder=None)
    request = flask.request
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES

    @app.before_request
    def authorize_request() -> None:
        is_cross_origin = urlsplit(request.origin).netloc != request.host if request.origin else False
        if is_cross_origin or not secrets.compare_digest(
            request.args.get("token", "").encode(), token.encode()
        ):
            flask.abort(403, "Open the address that `kndar review` printed.")

    @app.after_request
    def add_security_headers(response: flask.Response) -> flask.Response:
        response.headers.update(SECURITY_HEADERS)
        return response

    @app.errorhandler(KndarError)
    @app.errorhandler(ValidationError)
    def handle_error(error: Exception) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400 if isinstance(error, InputError | ValidationError) else 503

    @app.get("/")
    def get_page() -> str:
        data = {
            "dataset": service.dataset_uri,
            "classes": list(service.classes.names.items()),
            "recordings": service.list_recordings(),
        }
        scripts = [read_web_file("dom.js"), *map(_read_review_file, SCRIPTS)]
        return flask.render_template_string(
            _read_review_file("page.html"),
            data=data,
            style=_read_review_file("page.css"),
            script="\n".join(scripts),
        )

    @app.post("/queue")
    def reserve_items() -> list[dict[str, Any]]:
        return service.reserve_items(request.args.get("tab", ""), set(map(str, request.get_json())))

    @app.get("/events")
    def list_events() -> list[dict[str, Any]]:
        return service.list_events(request.args["video"])

    @app.get("/clip")
    def get_clip() -> flask.Response:
        span = Span(*(round(request.args.get(end, 0.0, float), 3) for end in ("start", "end")))
        return flask.send_file(
            io.BytesIO(service.get_clip(request.args["video"], span, "skeleton" in request.args)), "video/mp4"
        )

    @app.post("/verdict")
    def save_decision() -> dict[str, str]:
        service.save_decision(request.args["video"], ReviewLogEntry.model_validate(request.get_json()))
        return {}

    @app.delete("/verdict")
    def undo_decision() -> dict[str, str]:
        service.undo_decision(request.args["video"], request.args["id"])
        return {}

    return app


class ReviewServer:
    """Serves the page at `url` on a background thread, which starts on construction."""

    def __init__(self, service: ReviewService, host: str, port: int) -> None:
        token = secrets.token_urlsafe(24)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # clip requests are meant to queue
        try:
            self._server = waitress.create_server(
                create_app(service, token), host=host, port=port, threads=SERVER_THREAD_COUNT
            )
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(f"cannot listen on {host}, port {port}: {error}") from error
        # A name such as localhost may stand for several addresses.
        [(address, port), *_] = getattr(self._server, "effective_listen", None) or [
            (self._server.effective_host, self._server.effective_port)
        ]
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        url_host = f"[{address}]" if ":" in address else address
        self.url = f"http://{url_host}:{port}/?token={token}"
        self._thread = threading.Thread(target=self._serve_requests, daemon=True)
        self._thread.start()

    def _serve_requests(self) -> None:
        with suppress(OSError, ValueError):  # raised when `close` closes its sockets
            self._server.run()

    def wait(self) -> None:
        with suppress(KeyboardInterrupt):
            self._thread.join()

    def close(self) -> None:
        self._server.task_dispatcher.shutdown()
        waitress.wasyncore.close_all(getattr(self._server, "map", None) or self._server._map)
