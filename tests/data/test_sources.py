"""Names of sources, and the real `datasets` on folders and on its cache, offline."""

import json
import re

import pytest

from fest_fast.data.sources import locate, source_name
from tests.commands import refusal, rows_and_notes, rows_read

CARD = """---
configs:
- config_name: main
  data_files: [{split: train, path: train.jsonl}, {split: test, path: test.jsonl}]
- config_name: small
  data_files: [{split: test, path: test.jsonl}]
---
"""
TEST = [{"problem": f"test {n}", "answer": n, "demo": ""} for n in "01"]


@pytest.mark.parametrize(
    ("name", "located", "short"),
    [
        ("builtin:sums", "builtin:sums", "sums"),
        ("absent/math-1.5.jsonl.gz", "{here}/absent/math-1.5.jsonl.gz", "math-1.5"),
        ("gsm8k.test.CSV", "{here}/gsm8k.test.CSV", "gsm8k.test"),
        ("data/trian", "{here}/data/trian", "trian"),
        ("AI-MO/NuminaMath-1.5", "hf:AI-MO/NuminaMath-1.5", "NuminaMath-1.5"),
        ("openai/gsm8k:main@test[:9]", "hf:openai/gsm8k:main@test[:9]", "gsm8k"),
        ("hf:data@test", "hf:{here}/data@test", "data"),
    ],
)
def test_what_a_name_means(tmp_path, monkeypatch, name, located, short):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    assert locate(name) == locate(locate(name)) == located.format(here=tmp_path)
    assert source_name(name) == short


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    library = pytest.importorskip("datasets")
    monkeypatch.setattr(library.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(library.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sums").mkdir()
    (tmp_path / "sums/README.md").write_text(CARD)
    for split in ("train", "test"):
        rows = (json.dumps({"question": f"{split} {n}", "answer": n}) + "\n" for n in range(2))
        (tmp_path / f"sums/{split}.jsonl").write_text("".join(rows))
    library.disable_progress_bars()  # which would come before the notes
    yield library
    library.enable_progress_bars()


def test_a_config_and_a_split(datasets):
    assert rows_and_notes("hf:sums:main@test", "hf:sums:small")[:2] == (TEST * 2, 0)
    assert rows_read("hf:sums:main@train[1:]") == [{"problem": "train 1", "answer": "1", "demo": ""}]


def test_a_hub_name_is_found_in_the_cache(datasets, tmp_path):
    datasets.load_dataset("sums", "main")
    (tmp_path / "cache/sums").rename(tmp_path / "cache/someone___sums")
    assert rows_read("someone/sums:main@test") == TEST


def test_a_folder_from_save_to_disk(datasets):
    datasets.load_dataset("sums", "main").save_to_disk("saved")
    assert rows_read("hf:saved@test") == rows_read("hf:saved/test") == TEST


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hf:sums:main", "has the splits train, test: name one, as in hf:.*sums:main@train"),
        ("hf:sums:main@dev", "Unknown split"),
        ("hf:sums", "main.*small"),
        ("hf:./absent", "there is no such folder"),
        ("someone/absent", "there is no such file, and this cannot be loaded as a Hugging Face dataset"),
        ("someone/absent.jsonl", "there is no such file$"),
        ("sums", "Is a directory.*write hf:sums"),
    ],
)
def test_a_name_that_gives_no_one_table(datasets, name, cause):
    assert re.search(cause, refusal("data", name))
