"""A real MinIO on loopback, with one private bucket.

store = ObjectStore(node)
node.serve(**store.settings, env=store.env)
store.open(f"{store.url}/{owner}/{run}/report.html")
"""

import secrets
import urllib.error
import urllib.parse
from datetime import timedelta

import obstore
from obstore.store import S3Store

from tests.support.processes import http_get
from tests.support.servers.prometheus import free_address
from tests.support.tools import require_tool

BUCKET, PREFIX = "evidence", "stepwatch"


class ObjectStore:
    def __init__(self, node, started=True):
        self._node, self._minio, self._address = node, require_tool("minio"), free_address()
        self._data = node.folder / "minio"
        (self._data / BUCKET).mkdir(parents=True)
        self._key, self._secret = "test", secrets.token_hex()
        self.endpoint = f"http://{self._address}"
        self.url = f"{self.endpoint}/{BUCKET}/{PREFIX}"
        self.settings = {"archive": f"s3://{BUCKET}/{PREFIX}", "archive_endpoint": self.endpoint}
        self.env = {
            "AWS_ACCESS_KEY_ID": self._key,
            "AWS_SECRET_ACCESS_KEY": self._secret,
            "AWS_METADATA_ENDPOINT": self.endpoint,  # so that not even a bug can ask a cloud's address
            "NO_PROXY": "127.0.0.1",
        }
        self._reader = S3Store(
            BUCKET,
            prefix=PREFIX,
            endpoint=self.endpoint,
            metadata_endpoint=self.endpoint,
            access_key_id=self._key,
            secret_access_key=self._secret,
            client_options={"allow_http": True},
        )
        if started:
            self.start()

    def start(self):
        variables = {
            "MINIO_ROOT_USER": self._key,
            "MINIO_ROOT_PASSWORD": self._secret,
            "HOME": self._node.folder,
        }
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
        command = [self._minio, "server", "--quiet", f"--address={self._address}", self._data]
        self.server = self._node.start(command, variables | quiet)
        self.server.wait_for(self._is_ready, "MinIO to start")

    def keys(self):
        return sorted(each["path"] for page in self._reader.list() for each in page)

    def signed(self, link):
        """As the store's console, or a proxy that knows the reader, would pass it on."""
        assert link.startswith(f"{self.url}/"), link
        key = urllib.parse.unquote(link.removeprefix(f"{self.url}/"))
        return obstore.sign(self._reader, "GET", key, timedelta(minutes=5))

    def open(self, link):
        """None while there is no such file."""
        try:
            return http_get(self.signed(link))
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            raise

    def _is_ready(self):
        try:
            http_get(f"{self.endpoint}/minio/health/cluster")
        except OSError:
            return False
        return True
