import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from helpers import digits, torchrun

EXAMPLES = Path(__file__).parent.parent / "examples"


def assert_the_filter_wins(run):
    assert run.returncode == 0, run.stderr
    without, with_filter = map(float, re.findall(r"the filter: +([\d.]+)%", run.stdout))
    assert with_filter > without + 1


def python(script, *arguments):
    return subprocess.run(
        [sys.executable, EXAMPLES / script, *arguments], capture_output=True, text=True
    )


@pytest.mark.parametrize("name", ["demo", "with_lightning", "with_ignite", "with_accelerate"])
def test_digits_examples(name):
    assert_the_filter_wins(python(f"{name}.py", "--epochs", "20"))


def test_text_example():
    assert_the_filter_wins(python("with_trainer.py"))


def test_torchrun_example():
    assert_the_filter_wins(torchrun(EXAMPLES / "with_torchrun.py", "--epochs", "20"))


def test_mnist_example_on_small_files_in_its_format(tmp_path):
    x, labels, _ = digits(0)
    images = np.pad(np.kron(x.reshape(-1, 8, 8) * 255, np.ones((3, 3))), ((0, 0), (2, 2), (2, 2)))
    (tmp_path / "MNIST/raw").mkdir(parents=True)
    for split, rows in (("train", slice(1400)), ("t10k", slice(1400, None))):
        for kind, array in (("images-idx3", images[rows]), ("labels-idx1", labels[rows])):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            path = tmp_path / f"MNIST/raw/{split}-{kind}-ubyte"
            path.write_bytes(header + array.astype(np.uint8).tobytes())
    assert_the_filter_wins(python("mnist.py", "--data", tmp_path, "--epochs", "40"))
    assert (tmp_path / "mnist-labels.html").exists()


def test_tags_example():
    assert_the_filter_wins(python("tags.py"))


def test_regression_example():
    run = python("regression.py")
    assert run.returncode == 0, run.stderr
    without, with_filter = map(float, re.findall(r"the filter: +([\d.]+)", run.stdout))
    assert with_filter < 0.8 * without
