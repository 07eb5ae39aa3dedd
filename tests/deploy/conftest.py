import subprocess

import pytest
import yaml

from deploy.manifests import CHECKOUT, FOLDERS


@pytest.fixture(scope="session")
def tools(require):
    """The folder with the `kubernetes` and `postgres` programs."""
    folder = CHECKOUT / ".tools"
    installed = all((folder / name / "installed").exists() for name in ("kubernetes", "postgres"))
    require(installed, "kube-apiserver, kustomize and PostgreSQL: run .ci/install-tools")
    return folder


@pytest.fixture(scope="session")
def rendered(tools):
    """The objects of each folder that a user applies."""

    def render(folder):
        command = [tools / "kubernetes/bin/kustomize", "build", CHECKOUT / "deploy/k8s" / folder]
        built = subprocess.run(command, capture_output=True, text=True)
        assert (built.returncode, built.stderr) == (0, "")
        return list(yaml.safe_load_all(built.stdout))

    return {folder: render(folder) for folder in FOLDERS}
