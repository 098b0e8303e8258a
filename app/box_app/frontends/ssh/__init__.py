"""The SSH gateway. There is no sshd in a box: channels map onto the guest link."""
