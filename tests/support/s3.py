"""A real S3 server on loopback: MinIO, or moto's where MinIO cannot be had."""

import os
import secrets
import shutil
import subprocess
import sys

import boto3
import httpx

from tests.support.ports import free_port
from tests.support.waiting import until

ACCESS_KEY, SECRET_KEY = "box-tests", "box-tests-secret"
MINIO = shutil.which("minio")


class S3Server:
    def __init__(self, folder, namespace=None):
        """In a namespace, it answers on all of that one's addresses."""
        self._folder = folder
        self._prefix, self._address = (namespace.prefix, "0.0.0.0") if namespace else ([], "127.0.0.1")
        self.port = namespace.door() if namespace else free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.variables = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
        )

    def start(self):
        if MINIO:
            argv = [
                MINIO,
                "server",
                "--quiet",
                "--address",
                f"{self._address}:{self.port}",
                self._folder / "data",
            ]
            argv += ["--certs-dir", self._folder / "certs"]
        else:
            argv = [sys.executable, "-m", "moto.server", "-H", self._address, "-p", str(self.port)]
        quiet = {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CI_CD": "on"}
        env = {**os.environ, **quiet, "MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
        self.process = subprocess.Popen(
            [*self._prefix, *argv], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        until(self._is_ready, "the S3 server answers")
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def new_bucket(self):
        """The variables that point a service at it."""
        name = f"test-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        return {**self.variables, "BOX_BUCKET": f"s3://{name}/some/prefix", "BOX_ENCRYPTION": "off"}

    def _is_ready(self):
        try:
            path = "/minio/health/cluster" if MINIO else "/"
            return httpx.get(self.url + path, trust_env=False, verify=False).status_code == 200
        except httpx.TransportError:
            return False
