"""A server that speaks HTTP/1, HTTP/2 and WebSocket on one port."""

from proxying.backend import Session
from proxying.http1 import Http1Side
from proxying.http2 import Http2Side
from proxying.websocket import WebSocketSide


class HttpSession(Http1Side, Http2Side, WebSocketSide, Session):
    def parse(self):
        self.in_message = self.inbox[0] not in b"\r\n"
        while self.in_message and len(self.inbox) < 2:
            yield
        yield from self.parse_http2() if self.inbox.startswith(b"PR") else self.parse_http1()
