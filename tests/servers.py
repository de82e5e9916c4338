"""Servers that a test may harm: Redis alone or as a cluster, and a balancer in front of replicas."""

import itertools
import os
import random
import socket
import subprocess
import threading
import time
from contextlib import suppress

import redis
import trustme
from redis.backoff import NoBackoff
from redis.retry import Retry

from support import until
from vsensor.storage.redis.embedded import find_server

PASSWORD = "pa/ss:w@rd"
# Below the range from which the system gives ports out, so that one is still free after a restart. Each is given once,
# and each of pytest's workers has its own.
_ports = itertools.count(12_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 20))


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_ports))):
            return port


class Server:
    """With `secrets`, a folder of certificates, it speaks only TLS and wants a password."""

    def __init__(self, folder, secrets=None, **options):
        folder.mkdir()
        self.folder, self.port = folder, free_port()
        options = {"port": self.port, "bind": "127.0.0.1", "appendonly": "yes", "appendfsync": "always"} | options
        self.url = f"redis://127.0.0.1:{self.port}"
        if secrets:
            options |= {"port": 0, "tls-port": self.port, "requirepass": PASSWORD, "masterauth": PASSWORD}
            options |= {"tls-cert-file": secrets / "server.pem", "tls-key-file": secrets / "server.pem"}
            options |= {"tls-ca-cert-file": secrets / "ca.pem", "tls-auth-clients": "no"}
            options |= {"tls-replication": "yes", "tls-cluster": "yes"}
            self.url = f"rediss://:pa%2Fss%3Aw%40rd@127.0.0.1:{self.port}?ssl_ca_certs={secrets / 'ca.pem'}"
        self._words = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        self.client = redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 1), protocol=2)
        self.start()

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([find_server(), *self._words], cwd=self.folder, stdout=log)
        until(self.client.ping, redis.ConnectionError)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __call__(self, *words):
        return self.client.execute_command(*words)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Cluster:
    """Three primaries and a replica of each, with TLS and a password."""

    def __init__(self, folder):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        options = {"cluster-enabled": "yes", "cluster-node-timeout": 1500, "repl-diskless-sync-delay": 0}
        options |= {"repl-ping-replica-period": 1}
        ports = [free_port() for _ in range(6)]
        self.nodes = [Server(folder / str(n), folder, **options, **{"cluster-port": ports[n]}) for n in range(6)]
        self.url = self.nodes[0].url
        for number, node in enumerate(self.nodes):
            node.id = node("CLUSTER", "MYID").decode()
            node("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            if number < 3:
                node("CLUSTER", "ADDSLOTSRANGE", number * 16384 // 3, (number + 1) * 16384 // 3 - 1)
            node("CLUSTER", "MEET", "127.0.0.1", self.nodes[0].port, ports[0])
        for primary, replica in zip(self.nodes[:3], self.nodes[3:], strict=True):
            until(lambda p=primary, r=replica: r("CLUSTER", "REPLICATE", p.id), redis.ResponseError)
        self.settle()

    def settle(self):
        """Wait until every node is up, knows of the others, and is in step."""

        def settled():
            maps = [sorted((s[0], [n[1] for n in s[2:]]) for s in node("CLUSTER", "SLOTS")) for node in self.nodes]
            well = all(node("CLUSTER INFO")["cluster_state"] == "ok" for node in self.nodes)
            linked = sum(node.client.info("replication").get("master_link_status") == "up" for node in self.nodes)
            return well and linked == 3 and maps == maps[:1] * 6 and all(len(ports) == 2 for _, ports in maps[0])

        until(settled, redis.ConnectionError)

    def shard(self, stream):
        """A stream's slot, its primary and its replica."""
        slot, by_port = self.nodes[0]("CLUSTER", "KEYSLOT", stream), {node.port: node for node in self.nodes}
        (found,) = [entry for entry in self.nodes[0]("CLUSTER", "SLOTS") if entry[0] <= slot <= entry[1]]
        return slot, by_port[found[2][1]], by_port[found[3][1]]

    def fail_over(self, stream):
        _, primary, replica = self.shard(stream)
        primary.kill()
        until(lambda: replica("ROLE")[0] == b"master")
        primary.start()
        self.settle()

    def migrate(self, stream):
        """Move the stream's slot key by key, slowly enough for frames to meet it half moved."""
        slot, source, _ = self.shard(stream)
        primaries = [node for node in self.nodes if node("ROLE")[0] == b"master"]
        target = next(node for node in primaries if node is not source)
        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        while keys := source("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source("MIGRATE", "127.0.0.1", target.port, keys[0], 0, 5000, "AUTH", PASSWORD)
            time.sleep(0.03)
        for node in dict.fromkeys([target, source, *primaries]):
            node("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        self.settle()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()


class Balancer:
    """Passes each connection to one of `ports`, chosen by chance, and can cut it."""

    def __init__(self, ports):
        self.ports, self.open = ports, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, pair):
        for end in pair:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", random.choice(self.ports))) as far:
            self.open.append(pair := (near, far))
            back = threading.Thread(target=self._pump, args=(far, near), daemon=True)
            back.start()
            self._pump(near, far)
            back.join()
            self.open.remove(pair)

    def _pump(self, source, target):
        with suppress(OSError):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                target.sendall(data)
        self.cut((source, target))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut([self._listener])
        self._listener.close()
