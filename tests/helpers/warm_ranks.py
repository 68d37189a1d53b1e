"""A launcher whose ranks are forked from a process that has already imported their framework.

They are real processes, joined by gloo on loopback. Under `torchrun`, each attempt of each rank
would spend seconds on imports. This file is the server, and also the command that asks it.
"""

import importlib
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from multiprocessing.connection import wait


@contextmanager
def launcher(module):
    """Yield what makes a program of `module.function(trial, **options)` on so many ranks."""
    import forktune as ft

    from services import HOST

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{folder}/socket")
        listener.listen()
        variables = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": HOST, "OMP_NUM_THREADS": "1"}
        server = subprocess.Popen(
            [sys.executable, __file__, module, str(listener.fileno())],
            env=os.environ | variables,
            pass_fds=[listener.fileno()],
        )
        listener.close()

        def program(function, ranks, **options):
            order = json.dumps([function.__name__, ranks, options]).encode().hex()
            return ft.Subprocess([sys.executable, "-S", __file__, "--ask", path, order])

        try:
            yield program
        finally:
            server.kill()
            server.wait()


def ask(path, order):
    variables = {k: v for k, v in os.environ.items() if k.startswith("FORKTUNE_")}
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        message = json.dumps([json.loads(bytes.fromhex(order)), variables, os.getcwd()])  # noqa: PTH109
        socket.send_fds(server, [message.encode()], [1, 2])
        return server.recv(1) != b"0"


def serve(name, descriptor):
    from services import closed_port

    module, listener = importlib.import_module(name), socket.socket(fileno=int(descriptor))
    importlib.import_module("forktune.programs.rank")
    while client := listener.accept()[0]:
        message, streams, *_ = socket.recv_fds(client, 2**20, 2)
        (function, ranks, options), variables, folder = json.loads(message)
        variables |= {"MASTER_PORT": str(closed_port())}
        variables |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks))
        work = (getattr(module, function), options, variables, folder, streams)
        fork = multiprocessing.get_context("fork").Process
        processes = [fork(target=be_rank, args=(rank, *work)) for rank in range(ranks)]
        for each in processes:
            each.start()
        # As any launcher, it ends all when one fails, or when it is ended itself.
        while not any(each.exitcode for each in processes):
            running = [each.sentinel for each in processes if each.exitcode is None]
            if not running or client in wait([client, *running]):
                break
        for each in processes:
            each.kill(), each.join()
        for stream in streams:
            os.close(stream)
        with client:
            if not any(each.exitcode for each in processes) and not wait([client], 0):
                client.send(b"0")


def be_rank(rank, function, options, variables, folder, streams):
    import forktune as ft

    os.environ.update(variables, RANK=str(rank), LOCAL_RANK=str(rank))
    os.chdir(folder)
    os.dup2(streams[0], 1), os.dup2(streams[1], 2)
    function(ft.current_trial(), **options)


if __name__ == "__main__":
    sys.exit(ask(*sys.argv[2:]) if sys.argv[1] == "--ask" else serve(*sys.argv[1:]))
