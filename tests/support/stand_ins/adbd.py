"""The device's end of adb's wire protocol: enough for `adb shell`, `adb push` and `adb reverse`.

See protocol.txt, SYNC.TXT and shell_protocol.h in Android's adb sources.
"""

import itertools
import queue
import socket
import struct
import threading
from contextlib import suppress

HEADER = struct.Struct("<4s5I")
VERSION, MAX_PAYLOAD = 0x01000001, 256 * 1024
STDIN, STDOUT, STDERR, EXIT, CLOSE_STDIN = range(5)
OWN_NUMBERS = itertools.count(1 << 30)


def spawn(function, *arguments):
    """Run a function on a thread that ends quietly when its connection does."""

    def quietly():
        with suppress(EOFError, OSError):
            function(*arguments)

    thread = threading.Thread(target=quietly, daemon=True)
    thread.start()
    return thread


class Connection:
    """One adb server's connection to `phone`, carrying many streams."""

    def __init__(self, phone, peer):
        self.phone, self.peer, self.streams, self.sending = phone, peer, {}, threading.Lock()
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, command, first, second, data=b""):
        checksum = sum(data) if command in (b"CNXN", b"AUTH") else 0
        magic = int.from_bytes(command, "little") ^ 0xFFFFFFFF
        with self.sending:
            self.peer.sendall(HEADER.pack(command, first, second, len(data), checksum, magic) + data)

    def serve(self):
        try:
            with self.peer, self.peer.makefile("rb") as incoming:
                while len(header := incoming.read(HEADER.size)) == HEADER.size:
                    command, first, second, length, _, _ = HEADER.unpack(header)
                    self.handle(command, first, second, incoming.read(length))
        finally:
            for stream in self.streams.values():
                stream.end()

    def forward(self, listener, destination):
        while True:
            client, number = listener.accept()[0], next(OWN_NUMBERS)
            self.streams[number] = stream = Stream(self, number)
            spawn(stream.carry, client, destination)

    def handle(self, command, first, second, data):
        stream = self.streams.get(second)
        if command == b"CNXN" and self.phone.authorised:
            self.send(b"CNXN", VERSION, MAX_PAYLOAD, self.phone.banner.encode())
        elif command == b"CNXN" or (command == b"AUTH" and first == 2):
            self.send(b"AUTH", 1, 0, bytes(20))  # No signature is good enough, and nobody accepts the key.
        elif command == b"OPEN":
            self.streams[first] = stream = Stream(self, first)
            self.send(b"OKAY", first, first)
            spawn(stream.serve, data.rstrip(b"\0").decode())
        elif command == b"WRTE" and stream:
            stream.arrivals.put(data)
            self.send(b"OKAY", second, first)
        elif command == b"OKAY" and stream:
            stream.theirs = first
            stream.acknowledged.release()
        elif command == b"CLSE" and stream:
            self.streams.pop(second).end()


class Stream:
    """Both ends know it by the number that the server chose, unless the phone opened it."""

    def __init__(self, connection, number):
        self.connection, self.phone, self.number = connection, connection.phone, number
        self.arrivals, self.unread, self.ended = queue.SimpleQueue(), bytearray(), False
        self.acknowledged, self.theirs = threading.Semaphore(), number

    def end(self):
        self.ended = True
        self.arrivals.put(None)
        self.acknowledged.release(100)

    def read(self, size):
        while len(self.unread) < size:
            if (data := self.arrivals.get()) is None:
                raise EOFError
            self.unread += data
        data = bytes(self.unread[:size])
        del self.unread[:size]
        return data

    def write(self, data):
        self.acknowledged.acquire()
        if self.ended:
            raise EOFError
        self.connection.send(b"WRTE", self.number, self.theirs, data)

    def serve(self, service):
        try:
            if service == "sync:":
                self.sync()
            elif service.startswith("shell,v2,"):
                self.shell(service.partition(":")[2])
            elif service.startswith("reverse:"):
                self.reverse(*service.split(":", 2)[1:])
        finally:
            self.connection.send(b"CLSE", self.number, self.number)

    def reverse(self, request, ports):
        if request == "killforward":
            with self.phone.reversed.pop(ports) as listener:
                listener.shutdown(socket.SHUT_RDWR)
            return self.write(b"OKAY")
        own, destination = ports.split(";")
        assert own == "tcp:0"
        listener = socket.create_server(("127.0.0.1", 0))
        port = str(listener.getsockname()[1])
        self.phone.reversed[f"tcp:{port}"] = listener
        spawn(self.connection.forward, listener, destination)
        return self.write(f"OKAY{len(port):04x}{port}".encode())

    def carry(self, client, destination):
        """Between a program on the phone and a port of the server's machine."""

        def inwards():
            try:
                while (data := self.arrivals.get()) is not None:
                    client.sendall(data)
            finally:
                client.shutdown(socket.SHUT_RDWR)

        self.acknowledged.acquire()  # The server's OKAY gives it back.
        self.connection.send(b"OPEN", self.number, 0, f"{destination}\0".encode())
        spawn(inwards)
        try:
            while data := client.recv(65536):
                self.write(data)
        finally:
            self.end()
            self.connection.send(b"CLSE", self.number, self.theirs)
            client.close()

    def shell(self, command):
        with self.phone.start(command) as process:
            spawn(self.feed, process)
            errors = spawn(self.relay, process.stderr, STDERR)
            self.relay(process.stdout, STDOUT)
            errors.join()
        self.write(struct.pack("<BIB", EXIT, 1, process.returncode & 0xFF))

    def feed(self, process):
        """When the connection goes, the real adbd also sends the shell SIGHUP. palmtop must not need that."""
        pending = b""
        with process.stdin, suppress(ValueError):
            while (packet := struct.unpack("<BI", self.read(5)))[0] != CLOSE_STDIN:
                data = self.read(packet[1])
                lines, newline, pending = (pending + data if packet[0] == STDIN else pending).rpartition(b"\n")
                process.stdin.write(self.phone.inwards((lines + newline).decode()).encode())
                process.stdin.flush()

    def relay(self, pipe, kind):
        pending = b""
        with pipe:
            while (data := pipe.read1(32768)) or pending:
                lines, newline, pending = (pending + data).rpartition(b"\n") if data else (pending, b"", b"")
                text = self.phone.outwards(lines + newline)
                for start in range(0, len(text), 65536):
                    part = text[start : start + 65536]
                    self.write(struct.pack("<BI", kind, len(part)) + part)

    def sync(self):
        while (request := struct.unpack("<4sI", self.read(8)))[0] != b"QUIT":
            name = self.read(request[1]).decode()
            if request[0] == b"STAT":
                path = self.phone.path(name)
                status = path.stat() if path.exists() else None
                facts = (status.st_mode, status.st_size, int(status.st_mtime)) if status else (0, 0, 0)
                self.write(struct.pack("<4s3I", b"STAT", *facts))
            else:
                self.receive(*name.rsplit(",", 1))

    def receive(self, name, mode):
        path = self.phone.path(name)
        with path.open("wb") as file:
            while (chunk := struct.unpack("<4sI", self.read(8)))[0] == b"DATA":
                file.write(self.read(chunk[1]))
                self.phone.on_push(file.tell())
        path.chmod(int(mode) & 0o777)
        self.phone.pushed.append(path.stat().st_size)
        refusal = self.phone.push_error.encode()
        self.write(struct.pack("<4sI", b"FAIL" if refusal else b"OKAY", len(refusal)) + refusal)
