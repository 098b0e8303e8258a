"""The service: lifecycle, catalog, HTTP API, SSH gateway and timers."""

import warnings

# Importing asyncssh names algorithms that cryptography has deprecated. No user can act on that.
warnings.filterwarnings("ignore", message=".* deprecated", module=r"asyncssh\.")
