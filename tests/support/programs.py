"""Other people's servers, started for one test on loopback."""

import socket
import subprocess
from contextlib import contextmanager, suppress

from tests.support.environment import eventually, free_port, program


@contextmanager
def listening(command, port, **how):
    def accepts():
        assert process.poll() is None, process.stderr.read()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **how) as process:
        try:
            eventually(accepts)
            yield process
        finally:
            process.terminate()


@contextmanager
def pgbouncer(cluster, url):
    """In transaction mode and with few connections, so that clients meet each other's."""
    address, name = url.removeprefix("postgresql://test@").split("/")
    port, folder = free_port(), cluster.folder
    (folder / "users.txt").write_text('"test" ""\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n{name} = host=127.0.0.1 port={address.split(':')[1]}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = trust\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 4\n"
        "log_connections = 0\nlog_disconnections = 0\n"
    )
    command = [program("pgbouncer", "/usr/sbin/pgbouncer"), "pgbouncer.ini"]
    with listening(command, port, cwd=folder, user=cluster.user):
        yield f"postgresql://test@127.0.0.1:{port}/{name}"
