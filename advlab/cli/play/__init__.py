"""`advlab play`: serve one page on this computer, and answer its questions."""

import argparse
import json
import os
import threading
import webbrowser
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

KINDS = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
FILES = {f"/{path.name}": path for path in Path(__file__).parent.iterdir() if path.suffix in KINDS}
LONGEST_REQUEST = 100_000  # bytes; an image takes 6,000
ONLY_THIS_SERVER = "default-src 'self'; img-src data:; frame-ancestors 'none'"


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="advlab play", description="Attack a digit or a review on a page in your browser."
    )
    parser.add_argument("--port", type=int, default=0, help="by default, any that is free")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument(
        "--attack",
        metavar="FILE.py:FUNCTION",
        help="offer your own function(model, x, y, eps) beside our attacks",
    )
    args = parser.parse_args(argv)
    from advlab.cli.play.screens import Screens
    from advlab.demos import OwnAttack

    screens = Screens(OwnAttack.load(args.attack) if args.attack else None)
    try:
        server = Server(args.port, screens)
    except (OSError, OverflowError) as error:
        raise ValueError(f"cannot use port {args.port} ({error}); omit --port") from None
    address = f"http://127.0.0.1:{server.server_address[1]}"
    print(f"The playground is at {address} (Ctrl-C stops it)", flush=True)
    if not args.no_browser:  # some browsers return only when they are closed
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    with server:
        server.serve_forever()


class Server(ThreadingTCPServer):
    """Unlike `http.server`'s own, it does not ask a name server for this computer's name."""

    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # Windows would let two servers share the port

    def __init__(self, port: int, screens: object) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.screens = screens
        self.models_in_use = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10  # seconds that a silent connection may keep its thread

    def parse_request(self) -> bool:
        """Another site can point its own name at 127.0.0.1, but then sends that name as Host."""
        if not super().parse_request():
            return False
        if self.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
            self.send_error(403, "Open this page as 127.0.0.1 or localhost")
            return False
        return True

    def do_GET(self) -> None:
        file = FILES.get("/page.html" if self.path == "/" else self.path)
        if file is None:
            return self.send_error(404)
        return self.reply(200, KINDS[file.suffix], file.read_bytes())

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if self.path not in ("/examples", "/attack", "/steps", "/review"):
            return self.send_error(404)
        if self.headers.get_content_type() != "application/json":  # no other site may send this
            return self.send_error(415)
        if not length.isdecimal() or len(length) > 9 or int(length) > LONGEST_REQUEST:
            return self.send_error(413)
        try:
            options = json.loads(self.rfile.read(int(length)))
            with self.server.models_in_use:
                answer = getattr(self.server.screens, self.path[1:])(**options)
        except (ValueError, TypeError, RuntimeError, OverflowError) as error:
            return self.reply(400, "application/json", json.dumps({"message": str(error)}).encode())
        return self.reply(200, "application/json", json.dumps(answer).encode())

    def reply(self, status: int, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Security-Policy", ONLY_THIS_SERVER)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each move of a slider would bury the address."""
