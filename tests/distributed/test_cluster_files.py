import jsonschema
import kubernetes_validate
import pytest
import yaml
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import validate_parameters
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.resource_demand_scheduler import _add_min_workers_nodes
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.utils import ResourceRequestUtil
from ray.core.generated.autoscaler_pb2 import GangResourceRequest
from support import PUBLIC_DATA_DIRECTORY, ROOT, needs_public_data

from textsr.distributed.resources import TrialResources

KUBERNETES_VERSION = "1.33"
LAUNCHER_FILES = ["aws.yaml", "machines.yaml"]


def load_config(file_name):
    return yaml.safe_load((ROOT / "clusters" / file_name).read_text())


def load_ray_cluster_spec():
    return load_config("rayjob.yaml")["spec"]["rayClusterSpec"]


def get_launcher_commands(file_name):
    config = prepare_config(load_config(file_name))
    return " ".join(command for key, commands in config.items() if key.endswith("_commands") for command in commands)


@pytest.mark.parametrize("file_name", LAUNCHER_FILES)
def test_launcher_config_matches_the_ray_schema(file_name):
    validate_config(prepare_config(load_config(file_name)))


@pytest.mark.parametrize("file_name", LAUNCHER_FILES)
def test_launcher_binds_the_dashboard_to_loopback(file_name):
    assert "--dashboard-host=127.0.0.1" in get_launcher_commands(file_name)


@pytest.mark.parametrize("file_name", LAUNCHER_FILES)
@pytest.mark.parametrize("unsafe_text", ["0.0.0.0", "pip install", "RAY_AUTH_MODE"])
def test_launcher_runs_no_unsafe_command(file_name, unsafe_text):
    assert unsafe_text not in get_launcher_commands(file_name)


def test_aws_node_configs_match_the_ec2_schema():
    """Ray's schema does not validate `node_config`."""
    ec2_model = ServiceModel(Loader().load_service_model("ec2", "service-2"))
    request_shape = ec2_model.operation_model("RunInstances").input_shape
    for node_type in load_config("aws.yaml")["available_node_types"].values():
        validate_parameters(node_type["node_config"] | {"MinCount": 1, "MaxCount": 1}, request_shape)


def test_aws_gpu_nodes_are_spot_instances():
    node_config = load_config("aws.yaml")["available_node_types"]["gpu"]["node_config"]
    assert node_config["InstanceMarketOptions"] == {"MarketType": "spot"}


def test_ray_job_requires_a_token():
    assert load_ray_cluster_spec()["authOptions"] == {"mode": "token"}


def test_ray_job_has_no_external_service():
    assert load_ray_cluster_spec()["headGroupSpec"]["serviceType"] == "ClusterIP"


def test_ray_job_uses_the_pinned_ray_version():
    assert f"ray=={load_ray_cluster_spec()['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def load_pod(group_name):
    cluster_spec = load_ray_cluster_spec()
    groups = {group["groupName"]: group for group in cluster_spec["workerGroupSpecs"]}
    groups["head"] = cluster_spec["headGroupSpec"]
    return {"apiVersion": "v1", "kind": "Pod", **groups[group_name]["template"]}


@pytest.mark.parametrize("group_name", ["head", "gpu", "ocr"])
def test_ray_job_pod_matches_the_kubernetes_schema(group_name):
    kubernetes_validate.validate(load_pod(group_name), KUBERNETES_VERSION, strict=True)


def test_kubernetes_schema_rejects_an_unknown_field():
    pod = load_pod("head")
    pod["spec"]["volumez"] = []
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pod, KUBERNETES_VERSION, strict=True)


def forbid_unknown_fields(schema):
    """Kubernetes rejects unknown fields, which JSON Schema allows by default."""
    for child_schema in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        forbid_unknown_fields(child_schema)
    if "properties" in schema:
        schema["additionalProperties"] = False
    return schema


@pytest.fixture(scope="module")
def kuberay_validator():
    (schema_path,) = (PUBLIC_DATA_DIRECTORY / "schemas").glob("ray.io_rayjobs*")
    versions = yaml.load(schema_path.read_text(), yaml.CSafeLoader)["spec"]["versions"]
    schema = next(version for version in versions if version["name"] == "v1")["schema"]["openAPIV3Schema"]
    return jsonschema.Draft202012Validator(forbid_unknown_fields(schema))


@needs_public_data
def test_ray_job_matches_the_kuberay_schema(kuberay_validator):
    kuberay_validator.validate(load_config("rayjob.yaml"))


@needs_public_data
def test_kuberay_schema_rejects_an_unknown_field(kuberay_validator):
    job = load_config("rayjob.yaml")
    job["spec"]["rayClusterSpec"]["enableAutoscaling"] = True
    assert not kuberay_validator.is_valid(job)


def load_autoscaling_config(file_name):
    if file_name != "rayjob.yaml":
        return AutoscalingConfig(load_config(file_name), skip_content_hash=True)
    ray_cluster = {"metadata": {"name": "textsr", "namespace": "default"}, "spec": load_ray_cluster_spec()}
    return AutoscalingConfig(_derive_autoscaling_config_from_ray_cr(ray_cluster), skip_content_hash=True)


@pytest.mark.parametrize("file_name", ["aws.yaml", "rayjob.yaml"])
@pytest.mark.parametrize(
    ("resources", "trial_count", "expected_nodes"),
    [
        (TrialResources(cpus=1, gpus=1), 1, {"gpu": 1}),
        (TrialResources(cpus=4, gpus=0.25), 16, {"gpu": 4}),
        (TrialResources(cpus=16, gpus=1), 12, {"gpu": 8}),
        (TrialResources(cpus=16, gpus=1, worker_count=2), 1, {"gpu": 2}),
        (TrialResources(cpus=16, gpus=0), 1, {"ocr": 1}),
        (TrialResources(cpus=1, gpus=2), 1, {}),
    ],
)
def test_ray_scheduler_launches_the_requested_nodes(file_name, resources, trial_count, expected_nodes):
    config = load_autoscaling_config(file_name)
    worker_types = dict(config.get_node_type_configs())
    del worker_types[config.get_head_node_type()]
    worker_request = ResourceRequestUtil.make(resources.worker_resources)
    trial_requests = [GangResourceRequest(requests=[worker_request] * resources.worker_count)] * trial_count
    request = SchedulingRequest(True, worker_types, config.get_max_num_nodes(), gang_resource_requests=trial_requests)
    launches = ResourceDemandScheduler().schedule(request).to_launch
    assert {launch.instance_type: launch.count for launch in launches} == expected_nodes


def test_on_premises_cluster_uses_autoscaler_v1():
    assert "RAY_enable_autoscaler_v2=0 ray start" in " ".join(load_config("machines.yaml")["head_start_ray_commands"])


def test_on_premises_cluster_starts_every_worker():
    config = prepare_config(load_config("machines.yaml"))
    node_type = config["head_node_type"]
    _, _, added_nodes = _add_min_workers_nodes(
        [{}], {node_type: 1}, config["available_node_types"], config["max_workers"], node_type, [], None
    )
    assert added_nodes == {node_type: len(config["provider"]["worker_ips"])}
