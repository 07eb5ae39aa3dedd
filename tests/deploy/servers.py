"""Servers on loopback that stand for the parts of a Kubernetes cluster."""

import os
import pwd
import shutil
import subprocess
import tempfile
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from processes import free_port, wait_until


@contextmanager
def running(command, probe, log, **options):
    """Start a server, and wait until the command `probe` succeeds. Both get subprocess's `options`."""

    def answers():
        return subprocess.run(probe, capture_output=True, **options).returncode == 0

    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        wait_until(lambda: server.poll() is not None or answers())
        assert server.poll() is None, log.read_text()
        yield
    finally:
        server.terminate()
        try:
            server.wait(15)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


@contextmanager
def postgres(installed, environment, probe):
    """Set up from a pod's `environment` as the official image would. Gives the variables for a client."""
    port = str(free_port())
    with tempfile.TemporaryDirectory() as scratch:
        folder, options = Path(scratch), {"cwd": scratch}
        if os.geteuid() == 0:
            # PostgreSQL refuses root.
            nobody = pwd.getpwnam("nobody")
            shutil.chown(folder, nobody.pw_uid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        user, password = environment["POSTGRES_USER"], environment["POSTGRES_PASSWORD"]
        options["env"] = {"PATH": f"{installed.resolve()}/bin", "PGDATA": f"{folder}/data", "PGPORT": port}
        options["env"] |= {"PGUSER": user, "PGPASSWORD": password}
        (folder / "password").write_text(password)
        initialise = ["initdb", f"--username={user}", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run([*initialise, "--encoding=UTF8", "--no-sync"], check=True, **options)
        server = ["postgres", "-h", "127.0.0.1", "-k", scratch, "-F"]
        with running(server, probe, folder / "log", **options):
            subprocess.run(
                ["createdb", "--host=127.0.0.1", environment["POSTGRES_DB"]], check=True, **options
            )
            # Given an address, libpq does not look up the URI's host.
            yield {"PGHOSTADDR": "127.0.0.1", "PGPORT": port}


@contextmanager
def cluster_network(services):
    """An HTTP proxy that leads each `name:port` in `services` to a loopback port, and refuses all else.

    Clients keep their in-cluster URLs and Host headers, and look no name up. Gives the variables that point
    them here, and the set of what they asked for.
    """
    asked = set()

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            name = self.path if self.command == "CONNECT" else urlsplit(self.path).netloc
            asked.add(name)
            if self.command == "CONNECT" or name not in services:
                return self.send_error(502)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(HTTPConnection("127.0.0.1", services[name])) as server:
                server.request(self.command, self.path.split(name, 1)[1], body, dict(self.headers))
                answer = server.getresponse()
                self.send_response(answer.status)
                self.end_headers()
                self.wfile.write(answer.read())

        do_CONNECT = do_DELETE = do_GET = do_PATCH = do_POST = do_PUT = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{proxy.server_port}"
        variables = {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1,localhost"}
        try:
            yield variables | {name.upper(): value for name, value in variables.items()}, asked
        finally:
            proxy.shutdown()
