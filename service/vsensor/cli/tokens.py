"""Where tokens come from. They are never options, which any user of the machine could read."""

import os
import secrets
from pathlib import Path

from vsensor.errors import VsensorError
from vsensor.files import staged


def given_token(role: str, folder: Path | None = None) -> str | None:
    """The "read" or "write" token from the environment, or else from `folder`, where it is generated once."""
    variable = f"VSENSOR_{role.upper()}_TOKEN"
    token = os.environ.get(variable, "").strip()
    if not token and folder is not None:
        if not (folder / role).exists():
            with staged(folder / role) as new:
                new.touch(mode=0o600)
                new.write_text(secrets.token_urlsafe(32) + "\n")
        token = (folder / role).read_text().strip()
    if not (token.isascii() and token.isprintable()):
        raise VsensorError(f"The {role} token cannot travel in a header. Use printable ASCII in {variable}.")
    return token or None
