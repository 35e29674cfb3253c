"""A run's page, kept live on loopback. It only ever reads the log, and only while it answers."""

import re
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl

from evolog.api.run import PathLike, Run
from evolog.canonical import canonical_json
from evolog.errors import BadInput, EvologError
from evolog.events.effects import EpisodeFinished, episodes_prefix
from evolog.log.format import is_locked
from evolog.log.reader import Log
from evolog.projections.archive import Archive
from evolog.projections.setup import Setup
from evolog.report.page.content import Details, run_content
from evolog.report.page.document import document

# Another name could be a site's, pointed at loopback to read the run. The port may be a tunnel's.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The page itself holds the rest.
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Viewer(ThreadingTCPServer):
    """Listens from the moment it is made, and answers during `serve_forever()`."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, run: PathLike, port: int = 0) -> None:
        self.log_path = Run(run).log_path
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise BadInput(
                f"Port {port} cannot be used: {error.strerror}. Give another --port, or none."
            ) from None
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def handle(self) -> None:
        with suppress(ConnectionError):  # The reader closed the tab.
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return self._send(HTTPStatus.FORBIDDEN, f"Open {self.server.url} instead.".encode())
        path, _, query = self.path.partition("?")
        try:
            body = _answer(self.server.log_path, path, dict(parse_qsl(query)))
        except EvologError as error:
            missing = isinstance(error, BadInput)
            status = HTTPStatus.NOT_FOUND if missing else HTTPStatus.INTERNAL_SERVER_ERROR
            return self._send(status, str(error).encode())
        status = HTTPStatus.OK if body else HTTPStatus.NO_CONTENT
        return self._send(status, body, "text/html" if path == "/" else "application/json")

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def _answer(log_path: Path, path: str, query: Mapping[str, str]) -> bytes:
    with Log(log_path) as log:
        running = is_locked(log_path.parent)
        log.at = log.last_seq()  # One answer shows one moment, however the run goes on.
        if path in ("/", "/run"):
            if query.get("unless") == (version := f"{log.at}-{running}"):
                return b""
            run = run_content(log, live=True, running=running) | {"version": version}
            return document(run) if path == "/" else canonical_json(run)
        if path == "/candidate":
            archive = Archive.of(log)
            entry = archive.find(query.get("id", ""))
            details = Details(Setup.of(log), archive, [entry])
            return canonical_json(details.candidate(entry, details.episodes.all(entry)))
        key = query.get("key", "")
        is_episode = path == "/transcript" and key.startswith(episodes_prefix())
        if is_episode and (episode := log.find(EpisodeFinished, key)):
            return canonical_json(Details(Setup.of(log), Archive.of(log)).transcript(episode))
        raise BadInput("The run has no such page or episode.")
