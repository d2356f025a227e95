"""The provisioners of the published SkyPilot 0.14.3, under `launch-teardown`.

    simkit check --subject scenarios/public/skypilot_subjects.py:OnLambda

Nothing of it is replaced. The calls and their order are those of `provisioner.bulk_provision`,
which also terminates a cluster whose launch fails.
"""

import importlib
from pathlib import Path
from typing import Any, ClassVar

from sky.clouds.aws import DEFAULT_SECURITY_GROUP_NAME
from sky.provision.common import ProvisionConfig
from sky.utils.status_lib import ClusterStatus

from simkit.subjects import LauncherSubject

KEY = "ssh-ed25519 AAAA"


class SkyPilot(LauncherSubject):
    environment: ClassVar = {"SKYPILOT_DISABLE_USAGE_COLLECTION": "1"}
    concurrent_processes = False  # Its backend holds a lock on the cluster.
    timeout_s = 900  # Its longest bounded wait is 600 s.
    region, provider, auth, node = "", dict[str, Any](), dict[str, Any](), dict[str, Any]()

    def start(self) -> None:
        self.cloud = importlib.import_module(self.modules[0])  # type: ignore[index]

    def up(self) -> None:
        asked = ProvisionConfig(
            self.provider, self.auth, {}, self.node, self.machines, {}, True, []
        )
        try:
            config = self.cloud.bootstrap_instances(self.region, "my-job", asked)
            self.cloud.run_instances(self.region, "my-job", "my-job", config)
            self.cloud.wait_instances(self.region, "my-job", ClusterStatus.UP)
        except Exception:
            self.down()
            raise

    def down(self) -> None:
        self.cloud.terminate_instances("my-job", self.provider)


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True)
    path.write_text(text)


class OnAws(SkyPilot):
    modules, machines, region = ("sky.provision.aws",), 2, "us-east-2"
    provider = {"region": region, "availability_zone": "us-east-2a", "use_internal_ips": False}
    provider |= {"security_group": {"GroupName": DEFAULT_SECURITY_GROUP_NAME}}  # With no ports.
    node = {"InstanceType": "p4d.24xlarge", "ImageId": "ami-0abc"}


class OnDigitalOcean(SkyPilot):
    modules, machines, region = ("sky.provision.do",), 2, "tor1"
    auth = {"ssh_public_key": KEY}
    node = {"InstanceType": "gpu-h100x1-80gb", "DiskSize": 100, "ImageId": None}

    def set_up(self) -> None:
        write(self.sim.dir / ".config/doctl/config.yaml", "access-token: dummy\n")


class OnLambda(SkyPilot):
    modules, machines, region = ("sky.provision.lambda_cloud",), 2, "us-east-1"
    auth, node = {"remote_key_name": "sky-key"}, {"InstanceType": "gpu_1x_h100_pcie"}

    def set_up(self) -> None:
        write(self.sim.dir / ".lambda_cloud/lambda_keys", "api_key = dummy\n")


class OnRunPod(SkyPilot):
    modules, region = ("sky.provision.runpod",), "CA"  # SkyPilot allows one node there.
    provider = {"availability_zone": "CA-MTL-1"}
    node = {"InstanceType": "1x_H100_SECURE", "DiskSize": 50, "ImageId": "image:1"}
    node |= {"PublicKey": KEY, "Preemptible": False, "BidPerGPU": None}


class OnVast(SkyPilot):
    modules, region = ("sky.provision.vast", "sky.adaptors.vast"), "California, US, NA"  # Likewise.
    node = {"InstanceType": "1x-RTX_4090-32-65536", "DiskSize": 100, "ImageId": "vastai/base:0.0.2"}
    node |= {"Preemptible": False}
