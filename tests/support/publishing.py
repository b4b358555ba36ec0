"""Clients that keep requests in flight or listen, in the background, and record what they got."""

import threading


class Background(threading.Thread):
    def __init__(self, sock):
        super().__init__(daemon=True)
        self.sock, self.lines, self.ending = sock, sock.makefile("rb"), None

    def run(self):
        try:
            self.ending = self.work()
        except OSError as error:
            self.ending = error

    def result(self):
        """How it ended: "done", "eof", or an OSError."""
        self.join(60)
        return self.ending


class Sender(Background):
    """Sends request(0), request(1)... `depth` at a time. Each must be answered by one line."""

    def __init__(self, sock, request, depth=1):
        super().__init__(sock)
        self.request, self.depth, self.answers, self.going = request, depth, [], True
        self.start()

    def work(self):
        while self.going:
            first = len(self.answers)
            self.sock.sendall(b"".join(map(self.request, range(first, first + self.depth))))
            for _ in range(self.depth):
                if not (line := self.lines.readline()):
                    return "eof"
                self.answers.append(line)
        return "done"

    def finish(self):
        self.going = False
        return self.result()


class Listener(Background):
    """Keeps every line until the stream ends."""

    def __init__(self, sock):
        super().__init__(sock)
        self.heard = []
        sock.settimeout(60)
        self.start()

    def work(self):
        for line in self.lines:
            self.heard.append(line)
        return "eof"
