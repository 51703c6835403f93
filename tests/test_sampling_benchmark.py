"""The sampling benchmark's lengths and tables. No time is asserted."""

import numpy as np
import pytest

from bench import lengths, sampling


@pytest.mark.skipif(not lengths.published(), reason="FEST_SHARED does not name the published data")
@pytest.mark.parametrize("stage", lengths.RESPONSES)
def test_the_stated_quantiles_stand_for_the_published_lengths(stage, monkeypatch):
    published = lengths.step_lengths(stage, 1000, 1)
    monkeypatch.delenv("FEST_SHARED")
    for stated, real in zip(lengths.step_lengths(stage, 1000, 1), published, strict=True):
        assert stated != real and np.mean(stated) == pytest.approx(np.mean(real), rel=0.1)


def test_an_absent_vllm_is_listed_and_our_own_failure_fails(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sampling, "find_spec", lambda name: None)
    monkeypatch.setattr(sampling.embedded, "measure", lambda device: 1 / 0)
    with pytest.raises(SystemExit, match=r"failed: embedded$"):
        sampling.main(["--out", str(tmp_path), "--parts", "embedded", "vllm"])
    assert "- vLLM's defaults: vLLM is not installed" in capsys.readouterr().out
