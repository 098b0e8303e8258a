import json
import shlex


def test_a_prune_says_that_versions_are_kept_and_doctor_gives_a_rule_that_expires_them(new_host, s3):
    variables = s3.new_bucket()
    name = variables["BOX_BUCKET"].split("/")[2]
    host = new_host(**variables).start()
    assert "Freed" in host.cli("prune").stdout

    s3.client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    said = host.cli("prune").stdout
    assert ("Freed" in said, "frees no room" in said) == (False, True)
    (advice,) = [line for line in host.cli("doctor").stdout.splitlines() if "lifecycle" in line]
    rules = json.loads(shlex.split(advice[advice.index("aws s3api") :])[-1])
    s3.client.put_bucket_lifecycle_configuration(Bucket=name, LifecycleConfiguration=rules)
    assert "after 7 days" in host.json("prune")["notice"]
