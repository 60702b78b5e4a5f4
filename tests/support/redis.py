"""A real Redis server."""

import signal
import socket
import subprocess
import time

import redis

from tests.support.processes import free_port, program


class RedisServer:
    def __init__(self, folder, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        listen = ["--bind", "127.0.0.1", "--port", self.port, "--dir", folder, "--save", ""]
        self._command = list(map(str, [program("redis-server", "redis-server"), *listen, *options]))
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        while True:
            assert self._process.poll() is None
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)

    def run(self, *command):
        with redis.Redis("127.0.0.1", self.port) as client:
            return client.execute_command(*command)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def hang(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)
