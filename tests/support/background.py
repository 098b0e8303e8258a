import contextlib
import subprocess


@contextlib.contextmanager
def background(argv, **options):
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()
