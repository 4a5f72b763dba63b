"""A conversation on the socket, held as a JSON list so that mutations leave its frames whole."""

import json

from fuzz.mutations import to_json
from stepwatch import protocol


def framed(data: bytes) -> bytes:
    """What is no JSON list goes on the wire as it is."""
    try:
        messages = json.loads(data)
        if isinstance(messages, list):
            return b"".join(protocol.frame(to_json(message)) for message in messages)
    except (ValueError, RecursionError):
        pass
    return data
