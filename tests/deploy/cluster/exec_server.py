"""A fake Kubernetes API server on loopback, with only the endpoints that `foxfleet cluster fetch` calls."""

import hashlib
import json
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from websocket import ABNF

STDOUT, STDERR, STATUS = 1, 2, 3
SUCCESS = (STATUS, b'{"status": "Success"}')
# The kubelet's copy buffer.
FRAME_BYTES = 32 * 1024
_WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_VOLUME = {"name": "data", "persistentVolumeClaim": {"claimName": "run"}}
_POD_SPEC = {"containers": [{"name": "main"}], "volumes": [_VOLUME], "securityContext": {}}
_POD = {"metadata": {"name": "fetch-0"}, "status": {"phase": "Running"}}
_WORKLOAD = {"spec": {"selector": {}, "template": {"spec": _POD_SPEC}}}


def read_frames(file):
    """Yield the content of `file` as stdout messages."""
    while chunk := file.read(FRAME_BYTES):
        yield STDOUT, chunk


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        path = self.path.partition("?")[0]
        if path.endswith("/exec"):
            self._serve_exec()
        elif "/persistentvolumeclaims/" in path:
            self._send_json({"status": {"phase": "Bound"}})
        else:
            self._send_json(_WORKLOAD if "/apps/" in path else {"items": []} if path.endswith("/pods") else _POD)

    def do_POST(self):
        self.server.pod_count += 1
        self._send_json(_POD)

    def do_DELETE(self):
        self.server.pod_count -= 1
        self._send_json(_POD)

    def log_message(self, *_):
        pass

    def _send_json(self, value):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def _serve_exec(self):
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + _WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", b64encode(digest).decode())
        self.end_headers()
        self.close_connection = True
        with suppress(ConnectionError):
            for channel, payload in self.server.messages:
                frame = ABNF(fin=1, opcode=ABNF.OPCODE_BINARY, mask_value=0, data=bytes([channel]) + payload)
                self.wfile.write(frame.format())
                if channel == STATUS:
                    self.wfile.write(ABNF(fin=1, opcode=ABNF.OPCODE_CLOSE, mask_value=0, data=b"").format())


@contextmanager
def start_exec_server(messages, ssl_context=None):
    """Yield a server that answers an exec request with `messages`, an iterable of (channel, payload)."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{server.server_port}"
        server.messages, server.pod_count = messages, 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
