"""A dashboard as a process of its own, and a forwarded port that leads to it."""

import http.client
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import psutil

from services import HOST


class Dashboard:
    def __init__(self, source, *options):
        arguments = [sys.executable, "-m", "forktune", "dashboard", source, *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = psutil.Popen(arguments, **pipes)
        self.url = self.process.stdout.readline().strip()
        self.port, self.query = urlsplit(self.url).port, self.url[self.url.find("token=") :]

    def request(self, path="/", method="GET", host=None, query=None, body=None, headers=()):
        path += f"?{self.query if query is None else query}"
        with closing(http.client.HTTPConnection(urlsplit(self.url).hostname, self.port)) as link:
            link.request(
                method, path, body, dict(headers) | ({} if host is None else {"Host": host})
            )
            response = link.getresponse()
            return response.status, response.read()

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.communicate()[1]


@contextmanager
def forwarded(port):
    """Yield another port, whose bytes go to `port` and back, as under `ssh -L`."""

    def pass_on(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def connect(near, *_):
        with socket.create_connection((HOST, port)) as far:
            threading.Thread(target=pass_on, args=(near, far), daemon=True).start()
            pass_on(far, near)

    with socketserver.ThreadingTCPServer((HOST, 0), connect) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()
