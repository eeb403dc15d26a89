"""The Python examples and the benchmark, on tiny models."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import transformers

ROOT = Path(__file__).resolve().parents[2]


def run(monkeypatch, script, *arguments):
    monkeypatch.setattr(sys, "argv", [script, *arguments])
    return runpy.run_path(str(ROOT / script), run_name="__main__")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("flags", [[], ["--opacus"]])
def test_private_fine_tuning_learns_within_its_budget(flags, monkeypatch, tmp_path, capsys):
    transformers.set_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "deed", "beast", "tool"]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=8, num_hidden_layers=1, initializer_range=0.2, **sizes
    )
    transformers.BertModel(config).save_pretrained(tmp_path)
    lines = [
        f'{i} 0{4 + i % 3} n 01 word | {(words[5 + i % 3] + " ") * 9}; "a"' for i in range(1500)
    ]
    (tmp_path / "nouns").write_text("\n".join(["  1 The licence", *lines]))
    paths = f"--model={tmp_path}", f"--nouns={tmp_path}/nouns"
    run(monkeypatch, "examples/python/finetune.py", *paths, "--batch=90", "--epochs=4", *flags)
    accuracy, epsilon = map(
        float, re.findall(r"(?:accuracy|epsilon) ([0-9.]+),", capsys.readouterr().out)
    )
    assert accuracy > 0.95 and 7.9 < epsilon <= 8


def test_influence_finds_flipped_labels(monkeypatch, tmp_path, capsys):
    if not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("dataset-fashion-mnist is not installed.")
    plot = tmp_path / "plot.png"
    run(monkeypatch, "examples/python/flipped_labels.py", "--batches=20", f"--plot={plot}")
    assert int(re.findall(r"(\d+)%", capsys.readouterr().out)[0]) >= 75
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_clipped_gradients_agree_with_opacus(monkeypatch, capsys):
    run(monkeypatch, "tools/benchmark/imported.py", "--small", "--calls=1", "private")
    assert capsys.readouterr().out.count("from Plait's gradient") == 3
