import re
import subprocess
import sys

from support import ENVIRONMENT, ROOT, vsensor


def last_errors(output):
    """Each structure's NRMSE in the last table, if its sensor is virtual there."""
    rows = re.findall(r"^(\S+) +\S+ +virtual .* ([\d.]+) *$", "\n".join(output.splitlines()[-3:]), re.MULTILINE)
    return {structure: float(nrmse) for structure, nrmse in rows}


def test_the_demo_runs_from_a_wheel_without_tensorflow(tmp_path):
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, ROOT], check=True)
    for package in ("tensorflow", "keras", "onnx"):
        (site / f"{package}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    env = {"PYTHONPATH": str(site)}
    where = [sys.executable, "-c", "from vsensor.settings import SHIPPED_MODELS as m; print(m)"]
    assert subprocess.check_output(where, env=ENVIRONMENT | env, text=True).startswith(str(site))

    browser = f"sh -c 'curl -fsS --noproxy \"*\" $0 > {tmp_path}/page' %s"
    errors = last_errors(vsensor("demo", "--port", 0, "--seconds", 5, env=env | {"BROWSER": browser}))
    assert "<title>vsensor</title>" in (tmp_path / "page").read_text()
    assert errors.keys() == {"six-dof", "beam", "frame"}
    assert max(errors.values()) < 0.3

    vsensor("simulate", "six-dof", "--out", tmp_path, env=env)
    train = ["train", tmp_path / "train-all.npz", "--out", tmp_path / "m"]
    assert "Install the train extra" in vsensor(*train, "--kind", "response-cnn", env=env, fails=True)
    assert "Wrote" in vsensor(*train, env=env)


def test_the_demo_feeds_a_running_service(service):
    env = {"VSENSOR_URL": service.url, "http_proxy": service.url + "/no-proxy", "no_proxy": ""}
    assert len(last_errors(vsensor("demo", "--seconds", 3, env=env))) == 3
    latest = service.ok("GET", "streams/demo-beam/latest")
    assert [row["channel"] for row in latest if row["source"] == "virtual"] == ["loc06"]
