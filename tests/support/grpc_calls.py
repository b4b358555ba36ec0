"""A gRPC server and its busy clients, as a program, since gRPC does not get on with fork().

Usage: grpc_calls.py SERVER_PORT PORT...

The clients call through the first PORT that works. It prints a line once they are busy, and at the
end of its input the calls that were run, answered and failed, as JSON.
"""

import itertools
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc


def main(server_port, *ports):
    run, answered, failed = [], [], []
    numbers, busy, ending = itertools.count(), threading.Event(), threading.Event()

    def serve(request, _):
        run.append(int(request))
        time.sleep(0.005)
        return request

    def keep_calling():
        while not ending.is_set():
            number = next(numbers)
            try:
                answered.append(int(call(b"%d" % number, timeout=20)))
            except grpc.RpcError as error:
                failed.append(str(error))
            if len(answered) > 200:
                busy.set()

    server = grpc.server(ThreadPoolExecutor(32), [grpc.method_handlers_generic_handler(
        "test", {"Run": grpc.unary_unary_rpc_method_handler(serve)})])
    server.add_insecure_port(f"127.0.0.1:{server_port}")
    server.start()
    target = "ipv4:" + ",".join(f"127.0.0.1:{port}" for port in ports)
    with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary("/test/Run")
        with ThreadPoolExecutor(32) as clients:
            for _ in range(32):
                clients.submit(keep_calling)
            print("busy" if busy.wait(20) else "stuck", flush=True)
            sys.stdin.read()
            ending.set()
    server.stop(0).wait()
    print(json.dumps({"run": run, "answered": answered, "failed": failed}))


if __name__ == "__main__":
    main(*sys.argv[1:])
