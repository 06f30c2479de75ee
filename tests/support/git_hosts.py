"""Private repositories on loopback: git's own HTTP backend behind TLS, and OpenSSH's server."""

import base64
import os
import pwd
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from opparity.git.command import git_environment
from tests.support.servers import free_port, program, wait_for


def new_certificate(folder, address="127.0.0.1"):
    """Makes a self-signed certificate for that address."""
    path = folder / "certificate.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "tls.key"]
    names = ["-subj", f"/CN={address}", "-addext", f"subjectAltName=IP:{address}"]
    command = ["openssl", "req", "-x509", *key, *names, "-out", path]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return path


class _Backend(BaseHTTPRequestHandler):
    def do_GET(self):
        host, (path, _, query) = self.server, self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        login = base64.b64decode(self.headers.get("Authorization", "Basic ")[6:]).decode()
        if login:
            host.logins.add(login)
            host.arguments |= _arguments_of_our_processes()
        name, _, rest = path[1:].partition("/")
        if host.login is not None and login != host.login:
            return self._reply(401, {"WWW-Authenticate": 'Basic realm="git"'})
        if name in host.moved:
            return self._reply(301, {"Location": f"{host.moved[name]}/{rest}?{query}"})
        if name == "echo":
            return self._reply(403, {"Content-Type": "text/plain"}, f"No {login}".encode())
        environment = git_environment(
            GIT_PROJECT_ROOT=str(host.folder),
            GIT_HTTP_EXPORT_ALL="1",
            GIT_PROTOCOL=self.headers.get("Git-Protocol", ""),
            REQUEST_METHOD=self.command,
            PATH_INFO=path,
            QUERY_STRING=query,
            CONTENT_TYPE=self.headers.get("Content-Type", ""),
            HTTP_CONTENT_ENCODING=self.headers.get("Content-Encoding", ""),
        )
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=environment, capture_output=True
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self._reply(int(headers.pop("Status", "200")[:3]), headers, content)

    do_POST = do_GET

    def _reply(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def _arguments_of_our_processes():
    children = psutil.Process().children(recursive=True)
    ours = (each for each in psutil.process_iter(["cmdline"]) if each in children)
    return {word for each in ours for word in each.info["cmdline"] or ()}


@contextmanager
def https_host(folder, certificate, login):
    """Serves `folder` to `login`, or with None to anyone. It notes the `logins` that it is shown.

    `arguments` are those of the test's processes at such moments. `moved` maps names to URLs.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_name("tls.key"))
    with ThreadingHTTPServer(("127.0.0.1", 0), _Backend) as host:
        host.socket = context.wrap_socket(host.socket, server_side=True)
        host.folder, host.login, host.url = folder, login, f"https://127.0.0.1:{host.server_port}"
        host.logins, host.arguments, host.moved = set(), set(), {}
        threading.Thread(target=host.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()


def new_key(path):
    """The private key's text, and the public key's."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.read_text(), path.with_suffix(".pub").read_text()


@contextmanager
def ssh_host(folder, authorized_key):
    """Gives its URL and its public key. It lets that one key in, and only to run git."""
    sshd = shutil.which("sshd", path="/usr/sbin") or program("sshd")
    if os.geteuid() == 0:  # The empty folder that its service would have made.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    port, (_, host_key) = free_port(), new_key(folder / "host")
    (folder / "authorized").write_text(f"restrict {authorized_key}")
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "authorized",
        "AuthenticationMethods": "publickey",
        "ForceCommand": 'git shell -c "$SSH_ORIGINAL_COMMAND"',
        "PidFile": "none",
        "StrictModes": "no",
    }
    (folder / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))

    def is_ready():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sshd, "-D", "-f", folder / "config", "-E", folder / "log"]) as process:
        try:
            wait_for(is_ready)
            yield f"ssh://{pwd.getpwuid(os.geteuid()).pw_name}@127.0.0.1:{port}", host_key
        finally:
            process.terminate()
