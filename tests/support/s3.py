"""A real S3 server, MinIO, on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress

from pyarrow.fs import S3FileSystem

MINIO = shutil.which("minio")
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "whisper-ray",
    "AWS_SECRET_ACCESS_KEY": "only-for-tests",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class S3Server:
    def __init__(self, folder, host="127.0.0.1"):
        self._folder, self._host = folder, host
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def uri(self, key, port=None):
        return f"s3://bucket/{key}?endpoint_override=http://127.0.0.1:{port or self.port}"

    def start(self):
        settings = {
            "MINIO_ROOT_USER": CREDENTIALS["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": CREDENTIALS["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        command = [
            MINIO,
            "server",
            "--quiet",
            "--address",
            f"{self._host}:{self.port}",
            self._folder,
        ]
        self._process = subprocess.Popen(
            command, env=os.environ | settings, stdout=subprocess.DEVNULL
        )
        client = S3FileSystem(
            access_key=settings["MINIO_ROOT_USER"],
            secret_key=settings["MINIO_ROOT_PASSWORD"],
            region=CREDENTIALS["AWS_REGION"],
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )
        for _ in range(100):
            with suppress(OSError):
                return client.create_dir("bucket")
            time.sleep(0.3)
        raise TimeoutError("MinIO did not start")

    def stop(self):
        self._process.kill()
        self._process.wait()
