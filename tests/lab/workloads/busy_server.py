"""A Python web server that computes without rest, so a probe must also win the interpreter lock."""

import json
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

steps = 0


class Progress(BaseHTTPRequestHandler):
    def do_GET(self):
        progress = {
            "steps": steps,
            "load_us": 0,
            "cpu_us": time.process_time_ns() // 1000,
            "clock_us": time.monotonic_ns() // 1000,
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(progress).encode())


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
threading.Thread(target=HTTPServer(("", 8080), Progress).serve_forever, daemon=True).start()
while True:
    sum(range(1000))
    steps += 1
