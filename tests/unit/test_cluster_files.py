"""The files under configs/cluster/, against their schemas and against Quadrat itself."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import distribution, version
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from quadrat.cli.main import parser
from quadrat.cluster.detached.jobs import STOP_SECONDS

ROOT = Path(__file__).parents[2]
FILES = ROOT / "configs/cluster"
JOB = yaml.safe_load((FILES / "rayjob.yaml").read_text())["spec"]
CLUSTER = JOB["rayClusterSpec"]


def test_the_launcher_file_fits_rays_schema():
    schema = json.loads(distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text())
    config = yaml.safe_load((FILES / "aws.yaml").read_text())
    jsonschema.validate(config, schema)
    assert config["available_node_types"][config["head_node_type"]]["resources"] == {"CPU": 0}


@pytest.mark.parametrize("group", [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]], ids=["head", "workers"])
def test_the_pods_fit_the_kubernetes_schema(group):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | group["template"]
    kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)


def test_the_ray_job_runs_a_valid_command_and_gets_time_to_stop():
    arguments = parser().parse_args(shlex.split(JOB["entrypoint"])[1:])
    assert arguments.address == "auto" and arguments.out.startswith("s3://")
    assert yaml.safe_load(JOB["runtimeEnvYAML"]) == {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}}


def test_the_dockerfile_passes_hadolint():
    command = [Path(sys.executable).with_name("hadolint"), FILES / "Dockerfile"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_image_has_every_package_and_the_same_ray():
    dockerfile = (FILES / "Dockerfile").read_text()
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    assert set(re.findall(r"^COPY \S+ (\w+) \1$", dockerfile, re.MULTILINE)) == set(folders)
    assert f"FROM rayproject/ray:{version('ray')}-" in dockerfile and CLUSTER["rayVersion"] == version("ray")
