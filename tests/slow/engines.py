"""An environment with the optional engines."""

from tests.slow.environments import venv


def engines_python():
    """An interpreter that has fixturegen, OpenVINO and TVM."""
    return venv("engines", "openvino~=2026.5.0", "apache-tvm~=0.27.0", project="openvino,tvm")
