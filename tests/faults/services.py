"""Redis and PostgreSQL servers that can be killed and restarted on the same data, each behind a TCP proxy."""

import select
import socket
import threading
from contextlib import ExitStack, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

lazy import psycopg
lazy import redis

from support.project import wait_until
from support.servers import create_postgresql_cluster, find_free_port, run_redis_server


class _Disconnect(NamedTuple):
    byte_offset: int
    is_in_reply: bool
    is_persistent: bool


class _Route(NamedTuple):
    target: socket.socket
    is_reply: bool


class Proxy:
    """A loopback proxy that can close its connections in the middle of a message."""

    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._routes = {}  # by source socket
        self.reset()
        self._thread = threading.Thread(target=self._serve_connections, daemon=True)
        self._thread.start()

    def schedule_disconnect(self, byte_offset, *, is_in_reply, is_persistent):
        """Close every connection at `byte_offset` of the next request or reply, or at its end if it is shorter.

        With `is_persistent`, new connections are then rejected until `reset`.
        """
        self._pending_disconnect = _Disconnect(byte_offset, is_in_reply, is_persistent)

    def reset(self):
        self._pending_disconnect = None
        self._rejects_connections = False
        self.has_disconnected = False

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _serve_connections(self):
        while True:
            for readable in select.select([self._listener, *self._routes], [], [])[0]:
                if readable is self._listener:
                    try:
                        self._connect_client(self._listener.accept()[0])
                    except OSError:  # the listener was shut down
                        self._close_sockets(*self._routes)
                        return
                elif readable in self._routes:
                    self._forward_data(readable)

    def _connect_client(self, client):
        with suppress(ConnectionError):
            if not self._rejects_connections:
                server = socket.create_connection(("127.0.0.1", self._server_port))
                self._routes |= {client: _Route(server, is_reply=False), server: _Route(client, is_reply=True)}
                for connection in (client, server):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return
        client.close()

    def _forward_data(self, source):
        route = self._routes[source]
        data = b""
        with suppress(ConnectionError):
            data = source.recv(1 << 16)
            disconnect = self._pending_disconnect
            if data and disconnect and disconnect.is_in_reply == route.is_reply:
                route.target.sendall(data[: disconnect.byte_offset])
                self._pending_disconnect = None
                self._rejects_connections = disconnect.is_persistent
                self.has_disconnected = True
                self._close_sockets(*self._routes)
            else:
                route.target.sendall(data)
        if not data:
            self._close_sockets(source, route.target)

    def _close_sockets(self, *connections):
        for connection in connections:
            self._routes.pop(connection, None)
            connection.close()


class Service:
    """A server that runs until `exit_stack` closes. `url` is the address of its proxy."""

    def __init__(self, exit_stack):
        self._server_stack = exit_stack.enter_context(ExitStack())
        self.is_running = False
        self.start()
        server_port = urlsplit(self._server_url).port
        self.proxy = Proxy(server_port)
        exit_stack.callback(self.proxy.close)
        self.url = self._server_url.replace(f":{server_port}", f":{self.proxy.port}")

    def kill(self):
        self._server_stack.close()
        self.is_running = False

    def start(self):
        """Start the server, unless it is running."""
        if not self.is_running:
            self._server_url = self._launch_server()
            self.is_running = True

    def _launch_server(self):
        """Start the server on `_server_stack`, and return its URL."""
        raise NotImplementedError


class RedisService(Service):
    def __init__(self, exit_stack, data_directory):
        self._data_directory = data_directory
        self._port = find_free_port()
        super().__init__(exit_stack)

    def _launch_server(self):
        settings = ("--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-min-size", "1mb")
        host = self._server_stack.enter_context(run_redis_server(self._data_directory, *settings, port=self._port))
        url = f"redis://{host}/0"
        self.client = self._server_stack.enter_context(redis.Redis.from_url(url))
        wait_until(lambda: not self.client.info("persistence")["loading"])
        return url

    def create_snapshot(self):
        return {key: self.client.dump(key) for key in self.client.scan_iter("*:records:*")}

    def restore_snapshot(self, snapshot):
        self.client.flushdb()
        for key, value in snapshot.items():
            self.client.restore(key, 0, value)


class PostgresqlService(Service):
    def __init__(self, exit_stack):
        self._run_server = exit_stack.enter_context(create_postgresql_cluster())
        super().__init__(exit_stack)

    def _launch_server(self):
        url = f"{self._server_stack.enter_context(self._run_server())}/postgres"
        self._connection = psycopg.connect(url, autocommit=True)
        self._server_stack.callback(self._connection.close)
        return url

    def fetch_rows(self, query):
        return self._connection.execute(query).fetchall()

    def list_tables(self):
        """Return the names of the user tables, including temporary ones."""
        excluded_schemas = "'pg_catalog', 'information_schema', 'snapshot'"
        rows = self.fetch_rows(f"select tablename from pg_tables where schemaname not in ({excluded_schemas})")
        return {name for (name,) in rows}

    def drop_tables(self):
        for schema in ("public", "snapshot"):
            self._connection.execute(f"drop schema if exists {schema} cascade; create schema {schema}")

    def create_snapshot(self):
        """Copy each table to the schema `snapshot`, and return the tables' names."""
        table_names = self.list_tables()
        for name in table_names:
            self._connection.execute(f"create table snapshot.{name} as table {name}")
        return table_names

    def restore_snapshot(self, table_names):
        for name in self.list_tables() - table_names:
            self._connection.execute(f"drop table if exists {name}")
        for name in table_names:
            self._connection.execute(f"delete from {name}; insert into {name} table snapshot.{name}")
