import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sliceq import Client, Code


class StatusWithNoBatches(BaseHTTPRequestHandler):
    def do_POST(self):
        command = json.loads(self.rfile.read(int(self.headers["content-length"])))
        is_known = self.path == "/sliceq/v1/requests" and command["release"]["name"] == "a"
        answer = {"state": "SUSPENDED"} if is_known else {"error": {"status": "NOT_FOUND", "message": "none"}}
        self.send_response(200 if is_known else 404)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


def test_an_older_status_gets_a_batch_one_command_at_a_time():
    with ThreadingHTTPServer(("127.0.0.1", 0), StatusWithNoBatches) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with Client(f"http://127.0.0.1:{server.server_port}") as client:
            missing, released = client.submit_batch([{"release": {"name": name}} for name in ("nobody", "a")])
        server.shutdown()
    assert (missing.code, released) == (Code.NOT_FOUND, {"state": "SUSPENDED"})
