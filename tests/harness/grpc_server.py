import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc


def serve_grpc(socket, service, methods):
    """Serves {name: handler} until the result is closed. Closing it again does nothing."""
    running = contextlib.ExitStack()
    server = grpc.server(
        running.enter_context(ThreadPoolExecutor(4)),
        [grpc.method_handlers_generic_handler(service, methods)])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    running.callback(lambda: server.stop(grace=None).wait())
    return running
