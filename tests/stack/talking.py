"""Clients of tests/apps/probe/talk.py: server-sent events, WebSockets and gRPC."""

import threading
import time
import urllib.request
from contextlib import closing, contextmanager

import grpc
import websocket
from google.protobuf.wrappers_pb2 import StringValue  # On the wire, the same as Ray's UserDefinedMessage.

GRPC = {"grpc_servicer_functions": ["ray.serve.generated.serve_pb2_grpc.add_UserDefinedServiceServicer_to_server"]}


def events(address):
    with urllib.request.urlopen(f"http://{address}/events", timeout=30) as response:
        return [line.decode().strip().removeprefix("data: ") for line in response if line.strip()]


def chat(address, greeting):
    """Returns the messages, and the code of the server's close frame."""
    with closing(websocket.create_connection(f"ws://{address}/socket", timeout=90)) as socket:
        socket.send(greeting)
        messages = []
        while (frame := socket.recv_frame()).opcode != websocket.ABNF.OPCODE_CLOSE:
            if frame.opcode == websocket.ABNF.OPCODE_PING:
                socket.pong(frame.data)
            else:
                messages.append(frame.data.decode())
        return messages, int.from_bytes(frame.data[:2])


class Channel:
    """One for its whole life. It does not even retry a call that never left the client."""

    def __init__(self, address, is_shared=True):
        """Left to itself, gRPC gives all channels to one address the same connection."""
        options = {"enable_retries": 0, "enable_http_proxy": 0, "use_local_subchannel_pool": int(not is_shared)}
        self._channel = grpc.insecure_channel(address, [(f"grpc.{key}", value) for key, value in options.items()])
        coding = (StringValue.SerializeToString, StringValue.FromString)
        self._ask = self._channel.unary_unary("/ray.serve.UserDefinedService/Method1", *coding)
        self._follow = self._channel.unary_stream("/ray.serve.UserDefinedService/Streaming", *coding)

    def ask(self, text=""):
        return self._ask(StringValue(value=text), timeout=30).value

    def follow(self):
        return [message.value for message in self._follow(StringValue(), timeout=300)]

    def close(self):
        self._channel.close()

    @contextmanager
    def kept_busy(self):
        """Yields the answers and the failures."""
        answers, failures, stop = [], [], threading.Event()

        def run():
            while not stop.is_set():
                try:
                    answers.append(self.ask())
                except grpc.RpcError as error:
                    failures.append((error.code(), error.details()))
                    time.sleep(0.2)

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield answers, failures
        finally:
            stop.set()
            thread.join()
