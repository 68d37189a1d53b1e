"""Several hosts on one machine: namespaces that are joined to each other, and to nothing else.

Each has its own name, address, TMPDIR and /dev/shm, and all share the other files. The machine's
own network is never touched, as every link is made inside a namespace. It needs root.
"""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from services import program

INTERFACE = "eth0"
# It has this machine's name, so that a test may read a SQLite file that is written there.
LOGIN = socket.gethostname()
# A range that is set aside for examples.
ADDRESSES = {LOGIN: "192.0.2.1", "node1": "192.0.2.11", "node2": "192.0.2.12"}
_KINDS = ["--net", "--uts", "--mount"]
# It holds the namespaces until its input ends, which it does even if the tests are killed.
_BOOT = """
hostname "$1"
mount --bind "$0/hosts" /etc/hosts
[ ! -e /etc/resolv.conf ] || mount --bind "$0/resolv.conf" /etc/resolv.conf
mount --bind "$0/$1" "$0/tmp"
mount -t tmpfs shm /dev/shm
"$2" link set lo up
echo up
cat
exit
"""


class NoNamespaces(Exception):
    """This machine, or this user, cannot make them. A test is then skipped."""


class Host:
    def __init__(self, name, folder):
        self.name, self.address = name, ADDRESSES[name]
        # For all that is started on it.
        self.variables = {"TMPDIR": str(folder / "tmp")}
        self._folder, self._holder = folder, None

    @property
    def is_up(self):
        return self._holder is not None

    def command(self, *arguments, cwd="."):
        """Return the arguments that run a command on it."""
        enter = ["nsenter", f"--target={self._first.pid}", *self._kinds]
        variables = (f"{name}={value}" for name, value in self.variables.items())
        return [*enter, "env", f"--chdir={Path(cwd).absolute()}", *variables, *map(str, arguments)]

    def start(self, *arguments, cwd=".", **options):
        return psutil.Popen(self.command(*arguments, cwd=cwd), **options)

    def call(self, *arguments):
        with self.start(*arguments, stdout=subprocess.PIPE, text=True) as process:
            return process.communicate()[0]

    def processes(self):
        """Return what runs on it, with the ids that they have outside."""
        own, found = Path(f"/proc/{self._first.pid}/ns/net").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError):
                if Path(f"/proc/{process.pid}/ns/net").readlink() == own:
                    found.append(process)
        return found

    _kinds, _unshare = _KINDS, _KINDS

    def _boot(self):
        (self._folder / self.name).mkdir(exist_ok=True)
        command = ["unshare", *self._unshare, "sh", "-ec", _BOOT, self._folder, self.name, _ip()]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = psutil.Popen(command, text=True, start_new_session=True, **pipes)
        if holder.stdout.readline() != "up\n":
            raise NoNamespaces(f"no namespaces can be made here: {holder.communicate()[1].strip()}")
        self._holder = holder
        self._first = holder.children()[0] if "--fork" in self._unshare else holder

    def _halt(self):
        if holder := self._holder:
            self._holder = None
            holder.communicate()

    def _configure(self, *lines):
        command = ["nsenter", f"--target={self._first.pid}", "--net", _ip(), "-batch", "-"]
        done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
        if done.returncode:
            raise NoNamespaces(f"namespaces cannot be joined here: {done.stderr.strip()}")


class Node(Host):
    """A host that can be lost. It sees only its own processes, under ids of its own.

    So `start` returns the command's parent, which has its exit status but passes on no signal.
    """

    _kinds, _unshare = [*_KINDS, "--pid"], [*_KINDS, "--pid", "--fork", "--mount-proc"]

    def __init__(self, name, folder, login):
        super().__init__(name, folder)
        self._login = login

    def unplug(self):
        """Its processes run on, and what is sent to or from it vanishes."""
        self._login._configure(f"link set dev {self.name} nomaster")

    def plug_in(self):
        self._login._configure(f"link set dev {self.name} master {INTERFACE} up")

    def lose(self):
        """Cut its power: its processes end, and no peer is told."""
        self._login._configure(f"link delete dev {self.name}")
        self._halt()

    def restore(self):
        """Start it, unless it is up, with nothing running on it."""
        if not self.is_up:
            self._boot()
            # The same hardware each time, or its peers would go on sending to the old.
            far = f"name {INTERFACE} address 02:00:00:00:00:{self.address[-2:]}"
            pair = f"name {self.name} type veth peer {far} netns {self._first.pid}"
            self._login._configure(f"link add {pair}")
            self._configure(*_joining(self.address))
        self.plug_in()


class Hosts:
    """Two `nodes`, and a `login` host that has their switch, and outlives the loss of either."""

    def __enter__(self):
        if os.geteuid() != 0:
            raise NoNamespaces("making hosts of network namespaces needs root")
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hosts")))
            names = (f"{address} {name}\n" for name, address in ADDRESSES.items())
            (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *names]))
            (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
            (folder / "tmp").mkdir()
            self.login = login = Host(LOGIN, folder)
            self.nodes = [Node(name, folder, login) for name in ADDRESSES if name != LOGIN]
            for host in (login, *self.nodes):
                stack.callback(host._halt)
            login._boot()
            switch = f"link add name {INTERFACE} address 02:00:00:00:00:01 type bridge"
            login._configure(switch, *_joining(login.address))
            for node in self.nodes:
                node.restore()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def named(self, name):
        return next(host for host in (self.login, *self.nodes) if host.name == name)


def _joining(address):
    return f"address add {address}/24 dev {INTERFACE}", f"link set dev {INTERFACE} up"


def _ip():
    return program("ip", script="install-slurm", folders=["/usr/sbin"])
