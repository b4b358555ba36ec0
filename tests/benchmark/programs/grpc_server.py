"""A program: a gRPC echo on the port given, which adds each request to the file `requests`.

On SIGTERM it sends GOAWAY and finishes the calls that it has.
"""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

WORK_S = 0.02


def main(port, record):
    def run(request, _):
        record.write(request + b"\n")
        time.sleep(WORK_S)
        return request

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    server = grpc.server(ThreadPoolExecutor(64), [grpc.method_handlers_generic_handler(
        "bench", {"Run": grpc.unary_unary_rpc_method_handler(run)})])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    signal.sigwait({signal.SIGTERM})
    server.stop(grace=2).wait()


if __name__ == "__main__":
    with open("requests", "ab", buffering=0) as requests:
        main(sys.argv[1], requests)
