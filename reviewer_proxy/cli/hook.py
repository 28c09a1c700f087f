"""`reviewer-proxy hook`: asks a running proxy about one call, and blocks it on any failure.

It runs before every tool call, so it imports little and does not validate the whole config.
"""

import http.client
import json
import os
import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

from reviewer_proxy.protocols import hooks
from reviewer_proxy.protocols.keys import fold


def run_hook(agent: str, config: Path | None, url: str | None, timeout: float) -> None:
    event = ""
    try:
        signal.signal(signal.SIGALRM, _give_up)
        signal.setitimer(signal.ITIMER_REAL, timeout)
        given = sys.stdin.buffer.read()
        payload = given.decode(json.detect_encoding(given)).encode()  # PowerShell writes UTF-16.
        event = hooks.event_in(payload)
        url = url or _url_in(config)
        reason = None if hooks.is_over(event) else _ask(agent, url, payload, timeout)
    except Exception as error:  # A hook that crashes lets the tool run.
        reason = (
            f"The call could not be reviewed and did not run: reviewer-proxy at {url or config} "
            f"gave no verdict ({error})."
        ) + " Ask the user to check that it is running." * isinstance(error, OSError)
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    print(
        json.dumps(hooks.NO_OBJECTION if reason is None else hooks.objection(agent, reason, event))
    )


def _give_up(*_: object) -> None:
    raise TimeoutError("timed out")


def _url_in(config: Path | None) -> str:
    import tomllib

    server = tomllib.loads(config.read_text("utf-8-sig")).get("server", {}) if config else {}
    host = server.get("host", "127.0.0.1")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if "tls_cert" in server else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{server.get('port', 8400)}"


def _ask(agent: str, url: str, payload: bytes, timeout: float) -> str | None:
    """The reason for a denial, or None."""
    path = {fold(key): value for key, value in json.loads(payload).items()}.get("transcriptpath")
    transcript = hooks.read_tail(path) if isinstance(path, str) else b""
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    connection = kind(parts.netloc)
    target = f"{parts.path.rstrip('/')}/v1/hooks/{agent}?wait={max(1, int(timeout) - 3)}"
    key = os.environ.get("REVIEWER_PROXY_KEY", "").strip()
    headers = {"X-Reviewer-Key": key} if key else {}
    connection.request("POST", target, payload + hooks.SEPARATOR + transcript, headers)
    response = connection.getresponse()
    if response.status != 200:
        raise ValueError(f"HTTP {response.status}")
    answer = json.load(response)
    # Whatever answers at that address, it can only object or not.
    return None if answer == hooks.NO_OBJECTION else hooks.reason_in(answer)
