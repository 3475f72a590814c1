import copy
import re
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from fusedet.cli.serve import serve
from tests.deployment.tools import free_port, objects_of, output_of, rendered, running
from tests.support.images import blank
from tests.support.server import Server, environment, eventually
from tests.support.squares import squares, write_squares

FOLDERS = ["gpu", "cpu", "prebuild", "upload", "streams"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Posts an object as a strict dry run, in a namespace that enforces the restricted level."""
    folder, (store, peers, port) = (
        tmp_path_factory.mktemp("cluster"),
        (free_port() for _ in range(3)),
    )
    (folder / "tokens").write_text("test,admin,1,system:masters\n")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    output_of(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *subject,
        "-keyout",
        key,
        "-out",
        certificate,
    )
    etcd = {
        "listen-client-urls": f"http://127.0.0.1:{store}",
        "advertise-client-urls": f"http://127.0.0.1:{store}",
        "listen-peer-urls": f"http://127.0.0.1:{peers}",
    }
    api = {
        "etcd-servers": f"http://127.0.0.1:{store}",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": "tokens",
        "service-account-issuer": "test",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.0.0.0/24",
        "disable-admission-plugins": "ServiceAccount",
    }
    client = httpx.Client(
        base_url=f"https://127.0.0.1:{port}",
        headers={"authorization": "Bearer test"},
        verify=ssl.create_default_context(cafile=certificate),
        timeout=30,
        trust_env=False,
    )

    def is_up():
        try:
            return client.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def post(item):
        group = "api" if item["apiVersion"] == "v1" else "apis"
        plural = f"{item['kind'].lower()}s".replace("policys", "policies")
        path = f"/{group}/{item['apiVersion']}/namespaces/strict/{plural}"
        return client.post(path, json=item, params={"fieldValidation": "Strict", "dryRun": "All"})

    with running("etcd", folder, etcd), running("kube-apiserver", folder, api), client:
        eventually(is_up, 120)
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        client.post(
            "/api/v1/namespaces", json={"metadata": {"name": "strict", "labels": labels}}
        ).raise_for_status()
        yield post


def pod_of(objects):
    owner = objects.get("Deployment") or objects.get("StatefulSet") or objects.get("Job")
    template = copy.deepcopy(owner["spec"]["template"] if owner else objects["Pod"])
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "one"},
        "spec": template["spec"],
    }


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_api_server_accepts_every_object_with_no_warning(cluster, folder):
    for item in [*objects_of(folder), pod_of(rendered(folder))]:
        reply = cluster(item)
        assert (reply.status_code, reply.headers.get("warning")) == (201, None), reply.text


def test_the_api_server_accepts_the_way_to_a_collector(cluster):
    assert [cluster(item).status_code for item in objects_of("tracing")] == [201]


def test_it_would_refuse_a_misspelt_field_or_a_privileged_pod(cluster):
    misspelt, privileged = pod_of(rendered("gpu")), pod_of(rendered("gpu"))
    misspelt["spec"]["tolerance"] = []
    privileged["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
    assert (cluster(misspelt).status_code, cluster(privileged).status_code) == (400, 403)


def launch_of(folder, tiny, volume):
    """The container, its command and its variables, with its volume in a folder here."""
    objects = rendered(folder)
    (container,) = pod_of(objects)["spec"]["containers"]
    assert (
        container["envFrom"][0]["configMapRef"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    )
    given = objects["ConfigMap"]["data"] | {
        each["name"]: each["value"] for each in container.get("env", ()) if "value" in each
    }
    mount = container["volumeMounts"][0]["mountPath"]
    variables = {name: value.replace(mount, str(volume)) for name, value in given.items()}
    (model := Path(variables["FUSEDET_MODEL"])).parent.mkdir(parents=True)
    model.write_bytes(tiny.read_bytes())
    command = [word.replace("$(FUSEDET_MODEL)", str(model)) for word in container["command"]]
    return container, [sys.executable, "-m", *command], variables


@pytest.mark.parametrize("folder", ["cpu", "gpu"])
def test_the_containers_command_starts_a_server_that_answers_its_probes(folder, tiny, tmp_path):
    container, command, variables = launch_of(folder, tiny, tmp_path)
    known = {option.envvar for option in serve.params} | {"FUSEDET_CACHE_DIR"}
    assert {name for name in variables if name.startswith("FUSEDET_")} <= known
    ports = [int(variables[f"FUSEDET_{name}"]) for name in ("PORT", "GRPC_PORT")]
    assert ports == [each["containerPort"] for each in container["ports"]]
    here = {
        "FUSEDET_HOST": "127.0.0.1",
        "FUSEDET_PORT": 0,
        "FUSEDET_BACKEND": "cpu",
        "FUSEDET_GRPC_PORT": 0,
    }
    with Server(command=command, **variables | here) as server:
        paths = [
            container[f"{kind}Probe"]["httpGet"]["path"]
            for kind in ("startup", "readiness", "liveness")
        ]
        paths.append(rendered("monitoring")["ServiceMonitor"]["spec"]["endpoints"][0]["path"])
        assert all(server.client.get(path).is_success for path in paths)
        assert server.post(blank()).is_success


def test_a_pod_of_the_stateful_set_takes_its_share_of_the_cameras(tiny, tmp_path):
    container, command, variables = launch_of("streams", tiny, tmp_path)
    spec, own = rendered("streams")["StatefulSet"]["spec"], Path(variables["FUSEDET_STREAMS"])
    assert variables["FUSEDET_SHARDS"] == str(spec["replicas"])
    assert str(own.parent) in [each["mountPath"] for each in container["volumeMounts"]]
    named = {(each["kind"], each["metadata"]["name"]): each for each in objects_of("streams")}
    assert named["Service", spec["serviceName"]]["spec"]["clusterIP"] == "None"
    text = named["ConfigMap", spec["template"]["spec"]["volumes"][0]["configMap"]["name"]]["data"]
    clip = write_squares(tmp_path / "clip.mp4", [squares(0)])
    (tmp_path / own.name).write_text(re.sub('"rtsp:.*"', f'"{clip}"', text[own.name]))
    here = {
        "FUSEDET_HOST": "127.0.0.1",
        "FUSEDET_PORT": 0,
        "FUSEDET_BACKEND": "cpu",
        "FUSEDET_GRPC_PORT": 0,
    }
    here |= {"FUSEDET_STREAMS": tmp_path / own.name, "FUSEDET_SHARD": 1}
    with Server(command=command, **variables | here) as server:
        door, yard = server.client.get("/v1/streams").json()["streams"]
    assert (door["state"], door["shard"], yard["shard"]) == ("elsewhere", 0, 1)


def test_the_jobs_command_gets_as_far_as_the_gpu(tiny, tmp_path):
    _, command, variables = launch_of("prebuild", tiny, tmp_path)
    done = subprocess.run(
        command,
        env=environment(**variables, CUDA_VISIBLE_DEVICES=""),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "GPU" in done.stderr


def test_a_rollout_needs_no_spare_gpu_and_outlasts_a_build():
    spec = rendered("gpu")["Deployment"]["spec"]
    (container,) = spec["template"]["spec"]["containers"]
    patience = (
        container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"]
    )
    assert spec["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert 2 * 11 * 60 < patience < spec["progressDeadlineSeconds"]
    defaults = {option.name: option.default for option in serve.params}
    stopping = (
        int(container["lifecycle"]["preStop"]["exec"]["command"][1])
        + defaults["upload_timeout"]
        + defaults["request_timeout"]
    )
    assert stopping < spec["template"]["spec"]["terminationGracePeriodSeconds"]
