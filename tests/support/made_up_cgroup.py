"""A folder that reads as a cgroup of version 2, with as much memory left as a test says."""

LIMIT = 4 << 30


class MadeUpCgroup:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        (path / "memory.max").write_text(f"{LIMIT}\n")
        self.leave(LIMIT)

    def leave(self, size):
        (aside := self.path / "next").write_text(f"anon {LIMIT - size}\nfile {size}\nshmem 0\n")
        aside.replace(self.path / "memory.stat")
