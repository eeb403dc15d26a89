"""The Python example and the benchmark, on tiny models."""

import runpy
import sys
from pathlib import Path

import pytest
import transformers

ROOT = Path(__file__).resolve().parents[2]


def run(monkeypatch, script, *arguments):
    monkeypatch.setattr(sys, "argv", [script, *arguments])
    return runpy.run_path(str(ROOT / script), run_name="__main__")


def test_the_example_leaves_the_module_trained(monkeypatch, tmp_path):
    transformers.set_seed(0)
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "a",
        "dull",
        "good",
        "weak",
        "great",
        "poor",
        "superb",
        "awful",
        "lovely",
    ]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(tmp_path)
    sizes = {"dim": 128, "hidden_dim": 8, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 8}
    config = transformers.DistilBertConfig(vocab_size=20, initializer_range=0.1, **sizes)
    transformers.DistilBertModel(config).save_pretrained(tmp_path)
    names = run(monkeypatch, "examples/python/finetune.py", str(tmp_path))
    assert (names["predictions"] == names["data"][2]).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_clipped_gradients_agree_with_opacus(monkeypatch, capsys):
    run(monkeypatch, "tools/benchmark/imported.py", "--small", "--calls=1", "private")
    assert capsys.readouterr().out.count("from Plait's gradient") == 3
