"""A TLS client on libssl that lets a test choose the suite, update keys and split records."""

import ctypes
import functools
import socket
import threading
from ctypes import c_char_p, c_int, c_long, c_void_p

SUITES = {
    "1.3-aes128": "TLS_AES_128_GCM_SHA256",
    "1.3-aes256": "TLS_AES_256_GCM_SHA384",
    "1.3-chacha20": "TLS_CHACHA20_POLY1305_SHA256",
    "1.2-aes128": "ECDHE-ECDSA-AES128-GCM-SHA256",
    "1.2-aes256": "ECDHE-ECDSA-AES256-GCM-SHA384",
    "1.2-chacha20": "ECDHE-ECDSA-CHACHA20-POLY1305"}
ONE_OF_EACH_VERSION = ["1.3-aes128", "1.2-aes128"]

ERROR_WANT_READ, ERROR_ZERO_RETURN = 2, 6
SET_SERVER_NAME, SET_MAX_VERSION = 55, 124
CHUNK_BYTES = 1 << 16

KeyLogger = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)
PROTOTYPES = {  # The result, and then the arguments.
    "TLS_client_method": [c_void_p],
    "SSL_CTX_new": [c_void_p, c_void_p],
    "SSL_CTX_free": [None, c_void_p],
    "SSL_CTX_set_keylog_callback": [None, c_void_p, KeyLogger],
    "SSL_new": [c_void_p, c_void_p],
    "SSL_ctrl": [c_long, c_void_p, c_int, c_long, c_char_p],
    "SSL_set_ciphersuites": [c_int, c_void_p, c_char_p],
    "SSL_set_cipher_list": [c_int, c_void_p, c_char_p],
    "SSL_set_alpn_protos": [c_int, c_void_p, c_char_p, c_int],
    "SSL_set_bio": [None, c_void_p, c_void_p, c_void_p],
    "SSL_get_session": [c_void_p, c_void_p],
    "SSL_set_session": [c_int, c_void_p, c_void_p],
    "SSL_session_reused": [c_int, c_void_p],
    "SSL_connect": [c_int, c_void_p],
    "SSL_read": [c_int, c_void_p, c_char_p, c_int],
    "SSL_write": [c_int, c_void_p, c_char_p, c_int],
    "SSL_key_update": [c_int, c_void_p, c_int],
    "SSL_shutdown": [c_int, c_void_p],
    "SSL_get_error": [c_int, c_void_p, c_int],
    "BIO_s_mem": [c_void_p],
    "BIO_new": [c_void_p, c_void_p],
    "BIO_read": [c_int, c_void_p, c_char_p, c_int],
    "BIO_write": [c_int, c_void_p, c_char_p, c_int],
    "ERR_peek_error": [ctypes.c_ulong],
    "ERR_clear_error": [None],
    "ERR_reason_error_string": [c_char_p, ctypes.c_ulong]}


@functools.cache
def libssl():
    library = ctypes.PyDLL("libssl.so.3")
    for name, (result, *arguments) in PROTOTYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class BadRecord(Exception):
    """The server sent an alert, or something that does not open."""


class Truncated(ConnectionError):
    """A FIN came without close_notify."""


class TlsPeer:
    """Stands in for the socket that it wraps, with one thread to read and one to write.

    The end of the stream is close_notify, in both directions. `secrets` is the key log, by label.
    The server's certificate is not checked.
    """

    def __init__(self, sock, suite="1.3-aes128", server_name=None, alpn=None, resuming=None):
        self.raw, self.secrets = sock, {}
        self._lib = lib = libssl()
        self._lock, self._plaintext = threading.Lock(), b""
        self._buffer = ctypes.create_string_buffer(CHUNK_BYTES)
        self._logger = KeyLogger(self._note_secret)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        context = lib.SSL_CTX_new(lib.TLS_client_method())
        lib.SSL_CTX_set_keylog_callback(context, self._logger)
        self._ssl = ssl = lib.SSL_new(context)
        lib.SSL_CTX_free(context)
        self._incoming, self._outgoing = (lib.BIO_new(lib.BIO_s_mem()) for _ in range(2))
        lib.SSL_set_bio(ssl, self._incoming, self._outgoing)
        if suite.startswith("1.3"):
            assert lib.SSL_set_ciphersuites(ssl, SUITES[suite].encode())
            assert lib.SSL_set_cipher_list(ssl, b"AES128-SHA")  # Which lulld does not offer.
        else:
            assert lib.SSL_ctrl(ssl, SET_MAX_VERSION, 0x303, None)
            assert lib.SSL_set_cipher_list(ssl, SUITES[suite].encode())
        if server_name:
            assert lib.SSL_ctrl(ssl, SET_SERVER_NAME, 0, server_name.encode())
        if alpn:
            lib.SSL_set_alpn_protos(ssl, bytes([len(alpn)]) + alpn.encode(), 1 + len(alpn))
        if resuming:
            assert lib.SSL_set_session(ssl, lib.SSL_get_session(resuming._ssl))

    def __getattr__(self, name):
        return getattr(self.raw, name)

    def _note_secret(self, _, line):
        label, _, secret = line.decode().split()
        self.secrets[label] = bytes.fromhex(secret)

    def _call(self, function, *arguments):
        """Returns the function's count, 0 after close_notify, or None if it needs input."""
        self._lib.ERR_clear_error()
        result = function(self._ssl, *arguments)
        if result > 0:
            return result
        error = self._lib.SSL_get_error(self._ssl, result)
        if error not in (ERROR_WANT_READ, ERROR_ZERO_RETURN):
            raise BadRecord(self._lib.ERR_reason_error_string(self._lib.ERR_peek_error()))
        return None if error == ERROR_WANT_READ else 0

    def _take_output(self):
        output = b""
        while (size := self._lib.BIO_read(self._outgoing, self._buffer, CHUNK_BYTES)) > 0:
            output += ctypes.string_at(self._buffer, size)
        return output

    def _receive(self):
        if not (data := self.raw.recv(CHUNK_BYTES)):
            raise Truncated()
        with self._lock:
            self._lib.BIO_write(self._incoming, data, len(data))

    def send_hello(self):
        assert self._call(self._lib.SSL_connect) is None
        self.raw.sendall(self._take_output())
        return self

    def handshake(self):
        while True:
            done = self._call(self._lib.SSL_connect)
            self.raw.sendall(self._take_output())
            if done:
                return self
            self._receive()

    @property
    def resumed(self):
        return bool(self._lib.SSL_session_reused(self._ssl))

    def seal(self, data):
        """The records for `data`, which the caller is to send through `raw`."""
        with self._lock:
            assert self._call(self._lib.SSL_write, data, len(data)) == len(data)
            return self._take_output()

    def seal_close_notify(self):
        with self._lock:
            assert self._lib.SSL_shutdown(self._ssl) >= 0
            return self._take_output()

    def update_keys(self):
        """The next write begins with a KeyUpdate that asks for one in return."""
        with self._lock:
            assert self._lib.SSL_key_update(self._ssl, 1)

    def sendall(self, data):
        self.raw.sendall(self.seal(data))

    def shutdown(self, how):
        assert how == socket.SHUT_WR
        self.raw.sendall(self.seal_close_notify())

    def recv(self, size, flags=0):
        while not self._plaintext:
            with self._lock:
                count = self._call(self._lib.SSL_read, self._buffer, CHUNK_BYTES)
                self._plaintext = ctypes.string_at(self._buffer, count or 0)
            if count == 0:
                break
            if count is None:
                self._receive()
        data = self._plaintext[:size]
        if not flags & socket.MSG_PEEK:
            self._plaintext = self._plaintext[size:]
        return data


def connect_tls(daemon, name=None, suite="1.3-aes128", **options):
    return TlsPeer(daemon.connect(name), suite, **options).handshake()
