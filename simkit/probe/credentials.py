"""The usual files of credentials, which the command must not find by their real paths either."""

import contextlib
import os
import pwd
import re
from pathlib import Path

from simkit.redaction.environment import ENV_FILE

_FILE = re.compile(rf"{ENV_FILE.pattern}|\.(netrc|npmrc|pypirc|git-credentials)", re.I)
# Java and SSH ask the system where home is, and ignore HOME.
_IN_HOME = (
    *(".aws", ".azure", ".ssh", ".gnupg", ".kube", ".oci", ".pgpass", ".vault-token"),
    *(".runpod", ".lambda_cloud", ".vast_api_key", ".modal.toml", ".dstack/config.yml"),
    *(".docker/config.json", ".terraformrc", ".terraform.d/credentials.tfrc.json"),
    *(".pulumi/credentials.json", ".cache/huggingface/token"),
    *(f".config/{tool}" for tool in ("doctl", "gcloud", "gh", "glab-cli", "vastai")),
)
_MOUNTED = ("/run/secrets", "/var/run/secrets")


def is_file_of_them(path: Path) -> bool:
    return bool(_FILE.fullmatch(path.name)) and not os.path.isdir(path)


def around(folder: Path) -> set[str]:
    """The real paths of those in the user's home, and in the folders above this one."""
    homes = {Path(os.path.expanduser("~"))}
    with contextlib.suppress(KeyError):
        homes.add(Path(pwd.getpwuid(os.getuid()).pw_dir))
    paths = [*map(Path, _MOUNTED), *(home / name for home in homes for name in _IN_HOME)]
    for above in (*homes, *folder.parents):
        with contextlib.suppress(OSError):
            paths += filter(is_file_of_them, above.iterdir())
    return {os.path.realpath(it) for it in paths if os.path.exists(it)}
