"""gRPC frame by frame, for the requests that a real gRPC library will not send."""
import contextlib
import socket
import struct
import urllib.parse
from dataclasses import dataclass, field

import h2.config
import h2.connection
import h2.events
import h2.settings

from .kubelet import SERVICE
from .wait import PATIENCE_S


def frame(payload, compressed=False, length=None):
    """One gRPC message. `length` makes its header lie."""
    return struct.pack(">?I", compressed, len(payload) if length is None else length) + payload


@dataclass
class Reply:
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    ended: bool = False

    @property
    def status(self):
        return int(self.headers["grpc-status"])

    @property
    def message(self):
        return urllib.parse.unquote(self.headers.get("grpc-message", ""))


class RawClient(contextlib.AbstractContextManager):
    def __init__(self, path):
        self._replies = {}
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(PATIENCE_S)
        self._socket.connect(str(path))
        self._h2 = h2.connection.H2Connection(
            h2.config.H2Configuration(header_encoding="utf-8", validate_outbound_headers=False))
        self._h2.initiate_connection()

    def __exit__(self, *exception):
        self._socket.close()

    def widen_windows(self, size):
        """From now on a large reply is held back by the socket, not by flow control."""
        self._h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: size})
        self._h2.increment_flow_control_window(size)

    def send(self, method, body, authority="localhost", headers=(), chunk=16384, end=True):
        """Sends a request, in DATA frames of `chunk` bytes, and returns its reply so far."""
        stream = self._h2.get_next_available_stream_id()
        reply = self._replies[stream] = Reply()
        self._h2.send_headers(stream, [
            (":method", "POST"), (":scheme", "http"), (":path", SERVICE + method),
            (":authority", authority), ("content-type", "application/grpc"), ("te", "trailers"),
            *headers])
        rest = memoryview(body)
        while rest and not reply.ended:
            size = min(chunk, len(rest), self._h2.local_flow_control_window(stream))
            if size > 0:
                self._h2.send_data(stream, bytes(rest[:size]))
                rest = rest[size:]
            else:
                self._receive()
        if end and not reply.ended:
            self._h2.end_stream(stream)
        self._flush()
        return reply

    def call(self, method, body, **options):
        reply = self.send(method, body, **options)
        while not reply.ended:
            self._receive()
        return reply

    def read_body(self, reply, length):
        while len(reply.body) < length:
            self._receive()
        return reply.body

    def _flush(self):
        self._socket.sendall(self._h2.data_to_send())

    def _receive(self):
        self._flush()
        data = self._socket.recv(65536)
        assert data, "the plugin closed the connection"
        for event in self._h2.receive_data(data):
            if isinstance(event, (h2.events.ResponseReceived, h2.events.TrailersReceived)):
                self._replies[event.stream_id].headers.update(event.headers)
            elif isinstance(event, h2.events.DataReceived):
                self._replies[event.stream_id].body += event.data
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, (h2.events.StreamEnded, h2.events.StreamReset)):
                self._replies[event.stream_id].ended = True
