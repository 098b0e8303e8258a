"""`$NAME` in a `.env` file is the box's variable."""

SIZE = ("--memory", "512M", "--cpus", "1", "--disk", "2G")
CALLER = {"CALLERS": "leaked", "HOME": "/callers"}


def test_a_file_is_expanded_against_the_box_on_create_and_on_set(host, shared, tmp_path):
    usual = host.sh(shared, "echo $PATH")
    (file := tmp_path / ".env").write_text("PATH=$PATH:/opt/bin\nTOOLS=${HOME}/tools\nTHEIRS=${CALLERS}\n")
    done = host.cli("create", "dotenv", *SIZE, "--env-file", file, env=CALLER)
    try:
        assert host.sh("dotenv", ["printenv", "PATH", "TOOLS"]).split() == [
            f"{usual}:/opt/bin",
            "/home/agent/tools",
        ]
        assert host.api.info("dotenv").env["THEIRS"] == "" and "THEIRS" in done.stderr

        host.api.sleep("dotenv")
        file.write_text("PATH=$TOOLS:$PATH\n")
        host.cli("set", "dotenv", "--env-file", file)
        assert host.state("dotenv") == "asleep"
        file.write_text("WHO=$USER\n")
        env = host.json("set", "dotenv", "--env-file", file, env=CALLER)["env"]
        assert (env["PATH"], env["WHO"]) == (f"/home/agent/tools:{usual}:/opt/bin", "agent")

        script = 'echo "[$LATE]" >> /dev/shm/seen; exec sleep 1d'
        host.cli("service", "add", "dotenv", "early", "--", "sh", "-c", script)
        file.write_text("LATE=$HOME\n")
        host.cli("create", "dotenv-copy", "--from", "dotenv", "--env-file", file)
        seen = "until [ -s /dev/shm/seen ]; do sleep 0.1; done; cat /dev/shm/seen"
        assert host.sh("dotenv-copy", seen, timeout=60) == "[/home/agent]"
        host.api.delete("dotenv-copy", purge=True)

        file.write_text("A=1\nPASSWORD=abc$hush\n")
        refusal = host.cli("set", "dotenv", "--env-file", file, status=2).stderr
        assert "PASSWORD" in refusal and "single quotes" in refusal and "hush" not in refusal
        assert host.api.info("dotenv").env == env
    finally:
        host.api.delete("dotenv", purge=True)
    host.cli("create", "dotenv", *SIZE, "--env-file", file, status=2)
    assert "dotenv" not in [box.name for box in host.api.boxes()]
