"""A real PostgreSQL server in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.processes import free_port, program


class Postgres:
    def __init__(self):
        self._control = program("pg_ctl", "postgresql", *Path("/usr/lib/postgresql").glob("*/bin"))
        self._folder, self.port = Path(tempfile.mkdtemp()), free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self.is_running = False
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("init", "-o", "--username=test --auth=trust --encoding=UTF8 --no-sync")

    def start(self):
        if not self.is_running:
            options = f"-h 127.0.0.1 -p {self.port} -k {self._folder}"
            self._run("start", "--wait", "--log", self._folder / "log", "-o", options)
            self.is_running = True

    def stop(self):
        """As a crash would."""
        if self.is_running:
            self._run("stop", "--wait", "--mode", "immediate")
            self.is_running = False

    def new_database(self, encoding="UTF8"):
        self.start()
        server, name = f"postgresql://test@127.0.0.1:{self.port}", f"db_{os.urandom(6).hex()}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            options = f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
            connection.execute(f"CREATE DATABASE {name} {'' if encoding == 'UTF8' else options}")
        return f"{server}/{name}"

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, *arguments):
        command = [self._control, "--pgdata", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)
