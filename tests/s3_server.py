"""A real S3 server, SeaweedFS, with every listener on loopback and no telemetry."""

import json
import re
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import s3fs

from processes import free_port, wait_until

WEED = Path(__file__).parents[1] / ".tools/seaweedfs/bin/weed"
KEY, SECRET = "dummy", "dummy-secret"


@dataclass
class Server:
    variables: dict
    """They lead a client here, and keep it from a developer's credentials and from metadata addresses."""
    files: s3fs.S3FileSystem
    process: psutil.Process
    metrics: str

    def bytes_sent(self):
        """Of objects' content so far, as the server counts them."""
        with urllib.request.urlopen(self.metrics) as page:
            counts = re.findall(
                r"(?m)^SeaweedFS_s3_bucket_traffic_sent_bytes_total\S* (\S+)", page.read().decode()
            )
        return sum(map(float, counts))


@contextmanager
def s3_server(folder):
    identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    ports |= {"metricsPort": free_port(), "s3.port.iceberg": 0}
    command = [
        *(WEED, "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir=."),
        *("-s3", "-s3.config=s3.json", "-master.volumeSizeLimitMB=256", "-volume.minFreeSpace=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(folder / "no-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "no-credentials"),
        "no_proxy": "127.0.0.1",
    }
    files = s3fs.S3FileSystem(
        key=KEY,
        secret=SECRET,
        endpoint_url=endpoint,
        client_kwargs={"region_name": "us-east-1"},
        use_listings_cache=False,
    )
    with (folder / "log").open("w") as log:
        started = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env={"HOME": str(folder)})
    try:
        process = psutil.Process(started.pid)
        wait_until(lambda: started.poll() is not None or _listens(process, ports["s3.port"]))
        assert started.poll() is None, (folder / "log").read_text()
        yield Server(variables, files, process, f"http://127.0.0.1:{ports['metricsPort']}/metrics")
    finally:
        # It would take ten seconds to stop politely.
        started.kill()
        started.wait()
        for part in parts:
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


def _listens(process, port):
    with suppress(psutil.Error):
        return any(one.status == "LISTEN" and one.laddr.port == port for one in process.net_connections())
