"""Every rule about boxes. HTTP, SSH and the timers only call into this."""
