"""A TLS client whose records the test can hold back or change, and that sees how a stream ends."""

import contextlib
import socket
import ssl

VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}


def client_context(version="1.3", *, trust=None, identity=None, alpn=None):
    """`trust` and `identity` are Certificates. With no `trust`, any server is accepted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = context.maximum_version = VERSIONS[version]
    if trust:
        context.load_verify_locations(trust.certificate)
    else:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if identity:
        context.load_cert_chain(identity.certificate, identity.key)
    if alpn:
        context.set_alpn_protocols(alpn)
    return context


class TlsClient:
    """Has a socket's sendall() and recv(). `sock` is the socket, and `tls` the ssl.SSLObject."""

    def __init__(self, sock, context=None, name="localhost", session=None):
        self.sock, self._incoming, self._outgoing = sock, ssl.MemoryBIO(), ssl.MemoryBIO()
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.tls = (context or client_context()).wrap_bio(
            self._incoming, self._outgoing, server_hostname=name, session=session)
        self.getsockname, self.close = sock.getsockname, sock.close

    def _complete(self, operation):
        while True:
            try:
                return operation()
            except ssl.SSLWantReadError:
                self._flush()
            if not (wire := self.sock.recv(1 << 16)):
                raise EOFError("a FIN without close_notify")
            self._incoming.write(wire)

    def _flush(self):
        if self._outgoing.pending:
            self.sock.sendall(self._outgoing.read())

    def hello(self):
        """The ClientHello, for the test to send."""
        with contextlib.suppress(ssl.SSLWantReadError):
            self.tls.do_handshake()
        return self._outgoing.read()

    def handshake(self):
        self._complete(self.tls.do_handshake)
        self._flush()
        return self

    def seal(self, data):
        """The records for `data`, for the test to send."""
        self.tls.write(data)
        return self._outgoing.read()

    def sendall(self, data):
        self.sock.sendall(self.seal(data))

    def recv(self, size):
        """Only close_notify gives an empty result."""
        try:
            return self._complete(lambda: self.tls.read(size))
        except ssl.SSLZeroReturnError:
            return b""

    def send_close_notify(self):
        with contextlib.suppress(ssl.SSLWantReadError):
            self.tls.unwrap()
        self._flush()

    def read_to_end(self):
        """What is left, and its end: "close_notify", "fin", "reset" or an alert's name."""
        data = bytearray()
        try:
            while chunk := self.recv(1 << 16):
                data += chunk
        except (EOFError, ConnectionResetError, ssl.SSLError) as error:
            return bytes(data), _ending(error)
        return bytes(data), "close_notify"

    def refusal(self):
        """How the handshake fails. In TLS 1.3 the client may learn of it only when it reads."""
        try:
            self.handshake()
        except (EOFError, ConnectionResetError, ssl.SSLError) as error:
            return _ending(error)
        data, ending = self.read_to_end()
        assert data == b""
        return ending

    def was_shown(self, certificate):
        expected = ssl.PEM_cert_to_DER_cert(certificate.certificate.read_text())
        return self.tls.getpeercert(binary_form=True) == expected


def _ending(error):
    if isinstance(error, ssl.SSLError):
        text = str(error).partition("] ")[2].partition(" (")[0]
        return text.rpartition("alert ")[2].replace(" ", "_")
    return "fin" if isinstance(error, EOFError) else "reset"


def connect_tls(daemon, context=None, service=None, **options):
    """A TlsClient that has done its handshake."""
    return TlsClient(daemon.connect(service), context, **options).handshake()
