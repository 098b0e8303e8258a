from box_app.host.rights import changes_needed


def test_each_missing_right_comes_with_the_command_that_grants_it(tmp_path):
    def changes(**files):
        for name, text in files.items():
            (path := tmp_path / name.replace("__", "/")).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return changes_needed("ada", 1000, tmp_path)

    switch, tun, uids, gids = changes(
        proc__sys__kernel__apparmor_restrict_unprivileged_userns="1\n",
        etc__subuid="grace:100000:65536\nada:165536:10\n",
    )
    assert "echo kernel.apparmor_restrict_unprivileged_userns=0 |" in switch
    assert tun.endswith("sudo modprobe tun")
    assert uids.endswith("sudo usermod --add-subuids 165546-231081 ada")
    assert gids.endswith("sudo usermod --add-subgids 100000-165535 ada")
    assert not changes(
        proc__sys__kernel__apparmor_restrict_unprivileged_userns="0\n",
        dev__net__tun="",
        etc__subuid="ada:100000:65536\n",
        etc__subgid="1000:100000:65536\n",
    )
