"""An HTTP proxy that simulates S3's throttling."""

import contextlib
import http.client
import random
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

THROTTLED_FRACTION = 0.2
SLOW_DOWN_BODY = b"<Error><Code>SlowDown</Code><Message>Slow down</Message></Error>"


@contextlib.contextmanager
def serve_throttling_proxy(upstream_url):
    """Forward requests to `upstream_url`, but answer `THROTTLED_FRACTION` of them with status 503.

    Yield the proxy's URL, and a list to which the path of each throttled request is appended.
    """
    rng = random.Random(0)
    throttled_paths = []
    upstream_address = upstream_url.removeprefix("http://")

    class ProxyHandler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle_request(self):
            request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if rng.random() < THROTTLED_FRACTION:
                throttled_paths.append(self.path)
                headers = [("Content-Length", len(SLOW_DOWN_BODY))]
                self._write_response(HTTPStatus.SERVICE_UNAVAILABLE, headers, SLOW_DOWN_BODY)
                return
            try:
                with contextlib.closing(http.client.HTTPConnection(upstream_address)) as connection:
                    connection.request(self.command, self.path, request_body, dict(self.headers))
                    response = connection.getresponse()
                    response_body = response.read()
            except OSError, http.client.HTTPException:
                self.close_connection = True
                return
            self._write_response(response.status, response.getheaders(), response_body)

        def _write_response(self, status, headers, body):
            self.send_response_only(status)
            for name, value in headers:
                if name == "Transfer-Encoding":  # `body` is no longer chunked
                    self.send_header("Content-Length", len(body))
                else:
                    self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_PUT = do_HEAD = do_DELETE = handle_request

    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", throttled_paths
        server.shutdown()
