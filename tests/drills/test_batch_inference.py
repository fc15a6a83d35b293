"""`textsr read --address` on two real Ray nodes."""

import json

import pytest
from heads import run_fixed_cluster, set_loopback_environment
from support import SENTENCE, generate_prose, render_text_image, run_textsr, save_image

pytestmark = pytest.mark.drill


@pytest.fixture(scope="module")
def cluster_address():
    with pytest.MonkeyPatch.context() as monkeypatch:
        set_loopback_environment(monkeypatch, FAULTY_TEXT=SENTENCE)
        with run_fixed_cluster({"num_cpus": 1}, {"num_cpus": 1}) as cluster:
            yield cluster.address


def test_cluster_batch_matches_a_local_batch(tmp_path, cluster_address):
    for index in range(6):
        save_image(tmp_path / f"{index}.png", render_text_image(generate_prose(index, 2)))
    (tmp_path / "truncated.png").write_bytes((tmp_path / "0.png").read_bytes()[:300])
    local_result = run_textsr("read", tmp_path, expected_exit_code=1)
    cluster_result = run_textsr("read", tmp_path, "--address", cluster_address, expected_exit_code=1)
    assert local_result.stdout != ""
    assert cluster_result.stdout == local_result.stdout
    assert "truncated.png" in cluster_result.stderr


def test_page_that_kills_its_worker_fails_alone(tmp_path, cluster_address):
    texts = {"a": "The first page", "b": SENTENCE, "c": "One more follows"}
    for name, text in texts.items():
        save_image(tmp_path / f"{name}.png", render_text_image(text, 20))
    options = ["--model", "fast", "--engine", "faulty_engines:CrashingEngine", "--format", "json"]
    result = run_textsr("read", tmp_path, "--address", cluster_address, *options, expected_exit_code=1)
    assert [json.loads(page)["text"] for page in result.stdout.splitlines()] == [texts["a"], texts["c"]]
    assert "b.png, page 1: the task failed 3 times" in result.stderr
