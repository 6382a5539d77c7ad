"""The files under cluster/, jobs/ and k8s/ agree with Ray, with the config, and with each other."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.runtime_env import RuntimeEnv

from whisper_ray.config import load_config

ROOT = Path(__file__).parents[2]
RAY = re.search(r"^ray==(.*)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]


@pytest.mark.parametrize("name", ["aws", "gcp", "own"])
def test_launcher_configs_pass_rays_schema(name):
    config = prepare_config(yaml.safe_load((ROOT / f"cluster/{name}.yaml").read_text()))
    validate_config(config)
    assert "RAY_JOB_STOP_WAIT_TIME_S" in config["head_start_ray_commands"][-1]


@pytest.mark.parametrize("file", sorted(ROOT.glob("jobs/runtime-env*")), ids=lambda file: file.name)
def test_a_job_gets_time_to_save(file):
    environment = RuntimeEnv(**yaml.safe_load(file.read_text()))
    assert int(environment.env_vars()["RAY_JOB_STOP_WAIT_TIME_S"]) >= 60


@pytest.mark.skipif(not shutil.which("kustomize"), reason="needs kustomize on the PATH")
@pytest.mark.parametrize("overlay", ["base", "overlays/cpu", "overlays/gpu", "overlays/s3"])
def test_each_overlay_builds_jobs_that_can_run(overlay, tmp_path):
    built = subprocess.check_output(["kustomize", "build", ROOT / "k8s" / overlay], text=True)
    objects = {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(built)}
    cluster = objects["RayCluster", "whisper-ray"]
    assert cluster["spec"]["rayVersion"] == RAY
    assert len(set(re.findall(r"image: (\S+)", built))) == 1
    assert set(re.findall(r"claimName: (\S+)", built)) == {n for k, n in objects if "Claim" in k}
    grace = objects["ConfigMap", "whisper-ray-env"]["data"]["RAY_JOB_STOP_WAIT_TIME_S"]
    assert min(map(int, re.findall(r"terminationGracePeriodSeconds: (\d+)", built))) > int(grace)

    groups = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]
    assert groups["cpu"]["resources"]["decoder"] == groups["cpu"]["resources"]["CPU"]
    places = groups["trainer"]["resources"]["trainer" if "cpu" in overlay else "GPU"]
    assert places == (4 if "gpu" in overlay else 1)
    for name, text in objects["ConfigMap", "whisper-ray-config"]["data"].items():
        (tmp_path / name).write_text(text)
    for job in (objects["RayJob", f"whisper-ray-{name}"]["spec"] for name in ("train", "sweep")):
        assert job["rayClusterSpec"] == cluster["spec"]
        words = shlex.split(job["entrypoint"].replace("/etc/whisper-ray", str(tmp_path)))
        config = load_config(*words[2:])
        assert config.output.startswith("s3://" if "s3" in overlay else "/data/")
        trials = 1 if config.tune.parallel == "auto" else config.tune.parallel
        assert (
            config.workers == "auto" or config.workers * trials <= groups["trainer"]["max_workers"]
        )
