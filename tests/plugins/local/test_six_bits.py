import numpy as np
import pytest

from kernel_app_plugins.local.six_bits import quantized

gguf = pytest.importorskip("gguf")


def test_weights_come_back_within_two_percent_through_the_formats_own_reader():
    weights = np.random.default_rng(0).normal(size=(8, 512)).astype("f4")
    weights[0, :256] = weights[1, :16] = 0
    read = gguf.dequantize(quantized(weights), gguf.GGMLQuantizationType.Q6_K)
    assert (read - weights).std() < 0.02 and not read[0, :256].any()
