"""Real servers for the tests and benchmarks. Each listens on loopback, and calls nowhere."""

import logging
import os
import secrets
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

HOST = "127.0.0.1"
PASSWORD = "hunter2-of-the-tests"
# Seconds to wait for what must happen. Only a failing test waits this long, so it is generous.
# It is below the 600 that tests sleep to stand for ever.
PATIENCE = float(os.environ.get("FORKTUNE_TEST_PATIENCE", "300"))

# This variable is set during a test that must pass on a machine with no system packages.
NO_SERVICES = "FORKTUNE_TEST_NO_SERVICES"

NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
}
# Put before a command, this leaves it no network but a loopback of its own.
LOOPBACK_ONLY = [
    *("unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])),
    *("sh", "-c", 'PATH="$PATH:/usr/sbin" ip link set lo up && exec "$@"', "sh"),
]


def program(*names, script, folders=()):
    """The path of a system package's program, which `script` installs."""
    assert not os.environ.get(NO_SERVICES), f"It needs {names[0]}: mark it `pytest.mark.service`."
    path = os.pathsep.join(map(str, [os.environ["PATH"], *folders]))
    found = [each for name in names if (each := shutil.which(name, path=path))]
    assert found, f"{names[0]} is not installed. Run scripts/{script}."
    return found[0]


def closed_port():
    """One below those that the system hands out, so that no other test's socket is given it."""
    while True:
        port = 20_000 + secrets.randbelow(12_000)
        with suppress(OSError), socket.create_server((HOST, port)):
            return port


def _await(process, is_ready, log):
    deadline = time.monotonic() + PATIENCE
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text()[-2000:]}")
        time.sleep(0.02)


class Postgres:
    """A server of its own. Unless `durable`, it survives its own crash but not the machine's."""

    def __init__(self, parent=None, *, durable=False):
        self.port = closed_port()
        self._folder = Path(tempfile.mkdtemp(prefix="forktune-postgres-", dir=parent))
        self._log = Path(tempfile.gettempdir(), f"{self._folder.name}.log")
        self._durable, self._process = durable, None
        # It refuses to run as root.
        self._as_user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._as_user:
            shutil.chown(self._folder, "nobody")
        options = ["--username=tester", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        options += ["--no-sync", f"--pwfile={self._folder / 'password'}", self._folder / "data"]
        subprocess.run(
            [self._program("initdb"), *options], check=True, stdout=subprocess.PIPE, **self._as_user
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)
        self._log.unlink()

    @property
    def running(self):
        return self._process.poll() is None

    @property
    def data(self):
        return self._folder / "data"

    def url(self, port=None):
        return f"postgresql://tester:{PASSWORD}@{HOST}:{port or self.port}/postgres"

    def new_url(self, port=None):
        """An empty schema, which is far quicker to make than a database."""
        schema = f"s{secrets.token_hex(6)}"
        sql(self.url(), f"CREATE SCHEMA {schema}")
        return f"{self.url(port)}?options=-csearch_path%3D{schema}&application_name={schema}"

    def start(self):
        settings = [f"listen_addresses={HOST}", f"port={self.port}", "unix_socket_directories="]
        settings += ["max_connections=200"]
        if not self._durable:
            settings += [
                "fsync=off",
                "shared_buffers=16MB",
                "max_wal_size=32MB",
                "min_wal_size=32MB",
            ]
        command = [self._program("postgres"), "-D", self._folder / "data"]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command + [f"--{setting}" for setting in settings], stderr=log, **self._as_user
            )
        _await(self._process, self.accepts, self._log)

    def accepts(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return sql(self.url(), "SELECT 1")
        return False

    def crash(self):
        """An immediate shutdown, after which it must recover from its own log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def _program(self, name):
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1:]
        folders.append(Path(__file__).parents[2] / ".venv/postgres/bin")
        return program(name, script="install-postgres", folders=folders)


def sql(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Relay:
    """Passes connections on to a port, and cuts them when it is told to."""

    def __init__(self, port):
        self.target, self._listener = port, socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        # For each of the next commits of events: whether the server gets it before the cut.
        self.cuts = []
        self.refused = 0
        self._open = set()
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut_all()

    def cut_all(self):
        for client in list(self._open):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        self._open.add(client)
        with suppress(OSError), client, socket.socket() as server:
            if server.connect_ex((HOST, self.target)):
                self.refused += 1
                raise ConnectionRefusedError
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._pass_on(client, server):
                pass
        self._open.discard(client)

    def _pass_on(self, client, server):
        speaker = select.select([client, server], [], [])[0][0]
        data = speaker.recv(2**16)
        if speaker is client and b"INTO forktune_events" in data and b"COMMIT" in data:
            with self._lock:
                delivered = self.cuts.pop(0) if self.cuts else None
            if delivered:
                server.sendall(data)
                server.recv(2**16)
            if delivered is not None:
                return False
        (server if speaker is client else client).sendall(data)
        return bool(data)


def s3_environment(port):
    """With no keys or endpoint of its own, a client would ask the cloud's metadata address."""
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "FSSPEC_S3_ENDPOINT_URL": f"http://{HOST}:{port}",
    }


@contextmanager
def s3_server():
    """Yields its port. This process, and those that it starts, are pointed at it."""
    port = closed_port()

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    command = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", str(port)]
    with (
        mock.patch.dict(os.environ, s3_environment(port)),
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            _await(server, listens, Path(log.name))
            yield port
        finally:
            server.kill()


@contextmanager
def dask_cluster(workers=2, threads=2, **options):
    """Yields a client. With no `host`, Dask would route towards a public DNS server to find one."""
    from distributed import Client, LocalCluster

    addresses = {"host": HOST, "dashboard_address": None, "worker_dashboard_address": None}
    sizes = {"n_workers": workers, "threads_per_worker": threads, "memory_limit": 0}
    with (
        tempfile.TemporaryDirectory(prefix="dask", ignore_cleanup_errors=True) as scratch,
        LocalCluster(
            processes=True,
            silence_logs=logging.CRITICAL,
            local_directory=scratch,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{HOST}:0"},
            **addresses | sizes | options,
        ) as cluster,
        Client(cluster, set_as_default=False, timeout=PATIENCE) as client,
    ):
        yield client


def ray_environment():
    """It must be in force before Ray is imported."""
    return {
        # Otherwise Ray finds its own address by routing towards a public DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # It reports once that reports are off, so that one goes to a closed port.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"http://{HOST}:{closed_port()}",
    }


def ray_node(**resources):
    # With no count of TPUs given, Ray asks Google's metadata address for one.
    sizes = {"num_cpus": 0, "num_gpus": 0, "object_store_memory": 100 * 2**20}
    return sizes | {"node_ip_address": HOST, "resources": {"TPU": 0}} | resources


@contextmanager
def ray_cluster(**head):
    """A cluster on this machine, which this process has joined. Add nodes with `ray_node`."""
    assert (
        "ray" not in sys.modules or not sys.modules["ray"]._private.ray_constants.ENABLE_RAY_CLUSTER
    )
    handler = signal.getsignal(signal.SIGTERM)
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home,
        mock.patch.dict(os.environ, ray_environment() | {"HOME": home, "RAY_TMPDIR": home}),
    ):
        # Without this file in its home, Ray asks three clouds' metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            with warnings.catch_warnings(action="ignore"):
                cluster.add_node(**ray_node(include_dashboard=False, **head))
                ray.init(address=cluster.address, _node_ip_address=HOST, logging_level="ERROR")
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
            signal.signal(signal.SIGTERM, handler)
