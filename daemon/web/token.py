"""The token that pages, traces and the API need."""

import hmac
import re
import secrets
from collections.abc import Mapping
from pathlib import Path

from stepwatch.config.files import SettingsError
from stepwatch.daemon.settings import Settings
from stepwatch.files import decode_text, write_atomically

_LONGEST = 1024


class Token:
    def __init__(self, settings: Settings) -> None:
        self.path = settings.token_file or settings.state_dir / "token"
        self.made_here = settings.token_file is None
        try:
            if self.made_here and not self.path.exists():
                write_atomically(self.path, f"{secrets.token_hex(20)}\n".encode(), 0o600)
            self.text = _read(self.path)
        except OSError as error:
            raise SettingsError(f"{self.path}: cannot be the token file: {error.strerror}") from None
        # Browsers share cookies between the ports of a host, so each daemon's has a name of its own.
        self._cookie = f"stepwatch_{self._derived('name')[:8]}={self._derived('value')}"

    @property
    def set_cookie(self) -> str:
        # Not Strict, under which a link from a dashboard or a chat would arrive without the cookie.
        return f"{self._cookie}; Path=/; HttpOnly; SameSite=Lax"

    def matches(self, offered: str) -> bool:
        return _same(offered.strip(), self.text)

    def admits(self, headers: Mapping[str, str]) -> bool:
        scheme, _, credentials = headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.matches(credentials):
            return True
        cookies = headers.get("Cookie", "").split(";")
        return any(_same(cookie.strip(), self._cookie) for cookie in cookies)

    def _derived(self, purpose: str) -> str:
        return hmac.new(self.text.encode(), f"cookie {purpose}".encode(), "sha256").hexdigest()


def _same(offered: str, expected: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), expected.encode())


def _read(path: Path) -> str:
    with path.open("rb") as file:
        text = decode_text(file.read(4 * _LONGEST)).strip()
    if not re.fullmatch(rf"[ -~]{{1,{_LONGEST}}}", text):
        raise SettingsError(f"{path}: a token is one line of 1 to {_LONGEST} ASCII characters")
    return text
