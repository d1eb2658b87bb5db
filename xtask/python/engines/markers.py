"""Phase markers for the scripts beside this one. With `--no-markers`, or untraced, none is sent."""

import os
import socket
import sys


class Markers:
    def __init__(self) -> None:
        path = os.environ.get("FAULTSCOPE_SOCKET")
        self.stream = None
        if path and "--no-markers" not in sys.argv:
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(path)
            self.stream = connection.makefile("rw")

    def send(self, line: str) -> None:
        if self.stream:
            print(line, file=self.stream, flush=True)
            self.stream.readline()
