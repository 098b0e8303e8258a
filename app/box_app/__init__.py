"""The service. Its packages are layers, which docs/architecture.md describes."""

import warnings

# Importing asyncssh names algorithms that cryptography has deprecated. No user can act on that.
warnings.filterwarnings("ignore", message=".* deprecated", module=r"asyncssh\.")
