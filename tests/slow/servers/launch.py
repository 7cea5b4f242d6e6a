"""Installs each server, and runs it on 127.0.0.1 with a Triton repository."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sysconfig
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import urllib3

from tests.slow.environments import venv

HERE = Path(__file__).parent
HOST = "127.0.0.1"
_ONNX_BACKEND = 'backend: "onnxruntime"|platform: "onnxruntime_onnx"'


@dataclass
class Server:
    http: str
    grpc: str


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def model_folders(repository):
    return sorted(file.parent for file in repository.glob("*/config.pbtxt"))


def is_ready(http, grpc, name):
    try:
        socket.create_connection((HOST, grpc), 5).close()
        url = f"http://{HOST}:{http}/v2/models/{name}/ready"
        headers = {"Connection": "close"}  # Triton does not stop while one is open
        return urllib3.request("GET", url, headers=headers, retries=False, timeout=5).status == 200
    except (OSError, urllib3.exceptions.HTTPError):
        return False


def require_loopback(*ports):
    lines = [
        line for file in Path("/proc/net").glob("tcp*") for line in file.read_text().split("\n")
    ]
    listening = [row[1] for row in map(str.split, lines) if row[3:4] == ["0A"]]
    for port in ports:
        hosts = {address[-13:-5] for address in listening if address.endswith(f":{port:04X}")}
        assert hosts == {"0100007F"}, f"port {port} is open on {hosts}"


@contextmanager
def running(command, repository, http, grpc, env):
    log = repository.with_suffix(".log")
    with open(log, "wb") as file:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=file,
            stderr=file,
            cwd=repository,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | env,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 240
        for folder in model_folders(repository):
            while not is_ready(http, grpc, folder.name):
                alive = process.poll() is None and time.monotonic() < deadline
                assert alive, log.read_text(errors="replace")[-8000:]
                time.sleep(0.2)
        require_loopback(http, grpc)
        yield Server(f"{HOST}:{http}", f"{HOST}:{grpc}")
    finally:
        process.terminate()  # first gently, so that Triton frees its shared memory
        with suppress(subprocess.TimeoutExpired):
            process.wait(40)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _triton_packages():
    python = venv("triton", "nvidia-pytriton==0.7.0", "onnxruntime")
    return next(python.parent.parent.glob("lib/python*/site-packages"))


def triton(repository):
    """Changes the repository in place: the backend's name, and an adapter beside each model.

    While it runs, a faults.json in the repository spoils it: {"gain": 1.02} or {"forgets": true}.
    """
    packages = _triton_packages()
    home = packages / "pytriton/tritonserver"
    stub = home / "backends/python/triton_python_backend_stub"
    if not stub.exists():
        shutil.copy(
            home / "python_backend_stubs" / sysconfig.get_python_version() / stub.name, stub
        )
    for program in (stub, home / "bin/tritonserver"):
        program.chmod(0o755)
    for folder in model_folders(repository):
        config = folder / "config.pbtxt"
        text = re.sub(_ONNX_BACKEND, 'backend: "python"', config.read_text())
        named = r'parameters { key: "file" value { string_value: \1 } }'
        config.write_text(re.sub(r'default_model_filename: (".*?")', named, text))
        for version in folder.glob("[0-9]*"):
            shutil.copy(HERE / "triton_adapter.py", version / "model.py")
    http, grpc = free_ports(2)
    command = [
        home / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={home / 'backends'}",
        *(f"--http-address={HOST}", f"--http-port={http}"),
        *(f"--grpc-address={HOST}", f"--grpc-port={grpc}"),
        "--allow-metrics=false",
    ]
    env = {
        "PATH": f"{packages.parents[2] / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(packages),
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    return running(command, repository, http, grpc, env)


def kserve(repository):
    python = venv("kserve", "kserve==0.21.0", "onnxruntime")
    http, grpc = free_ports(2)
    command = [python, HERE / "kserve_adapter.py", "--http_port", http, "--grpc_port", grpc]
    return running(command, repository, http, grpc, {"REPOSITORY": str(repository)})


def mlserver(repository):
    python = venv("mlserver", "mlserver==1.7.1", "onnxruntime")
    http, grpc, metrics = free_ports(3)
    ports = {"http_port": http, "grpc_port": grpc, "metrics_port": metrics}
    settings = {"host": HOST, "parallel_workers": 0, **ports}
    (repository / "settings.json").write_text(json.dumps(settings))
    for folder in model_folders(repository):
        model = {
            "name": folder.name,
            "implementation": "mlserver_adapter.Model",
            "parameters": {"uri": str(folder / "1/model.onnx")},
        }
        (folder / "model-settings.json").write_text(json.dumps(model))
    command = [python.with_name("mlserver"), "start", repository]
    return running(command, repository, http, grpc, {"PYTHONPATH": str(HERE)})


def perf_analyzer():
    """The command, and its environment. Later releases need a newer glibc than Debian 12 has."""
    python = venv("perf-analyzer", "tritonclient==2.51.0")
    libraries = python.parent.parent / "borrowed"
    libraries.mkdir(exist_ok=True)
    # It needs two libraries that only Triton's wheel brings.
    for name in ("libb64.so.0d", "libcudart.so.12"):
        [found] = _triton_packages().glob(f"nvidia_pytriton.libs/{name.split('.')[0]}-*")
        shutil.copy(found, libraries / name)
    return python.with_name("perf_analyzer"), {"LD_LIBRARY_PATH": str(libraries)}
