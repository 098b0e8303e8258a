"""The service. Its packages are layers, which docs/architecture.md describes."""

import os
import warnings

# A command can travel in a URL.
MAX_REQUEST_HEAD = 128 * 1024

# websockets parses an upgrade anew, and would allow 8 KiB. It reads this when it is first imported.
os.environ["WEBSOCKETS_MAX_LINE_LENGTH"] = str(MAX_REQUEST_HEAD)

# Importing asyncssh names algorithms that cryptography has deprecated. No user can act on that.
warnings.filterwarnings("ignore", message=".* deprecated", module=r"asyncssh\.")
