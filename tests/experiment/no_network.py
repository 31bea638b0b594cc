"""As `sitecustomize.py`, this makes every Python process record and refuse whatever it aims beyond loopback."""

import socket
import sys
from pathlib import Path

import requests

LOOPBACK = (None, "localhost", "127.0.0.1", "::1")


def note(file, line):
    with Path(__file__).with_name(file).open("a") as log:
        print(line, file=log)


def refuse(address):
    note("refused.txt", f"{sys.orig_argv[:3]}: {address}")
    raise requests.ConnectionError(f"refused: {address}")


def audit(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX:
        host = arguments[1][0]
    else:
        return
    if host not in LOOPBACK:
        refuse(host)


requests.Session.send = lambda session, request, **options: refuse(request.url)
sys.addaudithook(audit)
note("watched.txt", sys.orig_argv[:3])
