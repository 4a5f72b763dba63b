"""Names of Unix users."""

import functools
import pwd
import time

# So that an outage of the directory service does not leave a user as a number for good.
_REMEMBER_SECONDS = 300


def user_name(uid: int) -> str:
    return _look_up(uid, int(time.monotonic() / _REMEMBER_SECONDS))


@functools.lru_cache(maxsize=1024)
def _look_up(uid: int, _period: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
