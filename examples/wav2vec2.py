"""The forward pass of wav2vec 2.0 Base with a CTC head (Baevski et al., 2020), in plain JAX."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import jax_miops

REPOSITORY = "facebook/wav2vec2-base-960h"
SAMPLE_RATE = 16_000
STRIDES, LAYERS, HEADS = (5, 2, 2, 2, 2, 2, 2), 12, 12
HOP, FIELD = math.prod(STRIDES), 400  # A frame's samples: to the next frame, and in all.

Weights = dict[str, jax.Array]


def load() -> tuple[Weights, jax_miops.Vocabulary]:
    """Downloads 360 MB the first time."""
    vocabulary = jax_miops.Vocabulary.load(hf_hub_download(REPOSITORY, "vocab.json"))
    stored = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    weights = {name.removeprefix("wav2vec2."): array for name, array in stored.items()}
    # Stacked, the layers are one loop to compile.
    for name in _under(weights, "encoder.layers.0"):
        layers = [weights.pop(f"encoder.layers.{i}.{name}") for i in range(LAYERS)]
        weights[f"layers.{name}"] = np.stack(layers)
    return jax.device_put(weights), vocabulary


def count_frames(samples: int) -> int:
    return (samples - FIELD) // HOP + 1


@jax.jit
@jax.default_matmul_precision("highest")
def logits(weights: Weights, audio: jax.Array, samples: int) -> jax.Array:
    """`[frames, 32]`, for the first `samples` of mono audio. What pads those has no effect."""
    x = _extract_features(_under(weights, "feature_extractor.conv_layers"), audio, samples)
    x = _layer_norm(weights, "feature_projection.layer_norm", x)
    x = _dense(weights, "feature_projection.projection", x)
    is_real = jnp.arange(len(x)) < count_frames(samples)
    x = jnp.where(is_real[:, None], x, 0)
    x += _positions(_under(weights, "encoder.pos_conv_embed.conv"), x)
    x = _layer_norm(weights, "encoder.layer_norm", x)
    x, _ = jax.lax.scan(lambda x, w: (_layer(w, x, is_real), None), x, _under(weights, "layers"))
    return _dense(weights, "lm_head", x)


def _extract_features(weights: Weights, audio: jax.Array, samples: int) -> jax.Array:
    x = _standardize_over_time(audio[:, None], samples, epsilon=1e-7)
    for i, stride in enumerate(STRIDES):
        kernel = weights[f"{i}.conv.weight"]
        x = _convolve(x, kernel, stride, padding=(0, 0))
        if i == 0:
            x = _standardize_over_time(x, (samples - kernel.shape[-1]) // stride + 1, epsilon=1e-5)
            x = x * weights["0.layer_norm.weight"] + weights["0.layer_norm.bias"]
        x = _gelu(x)
    return x


def _positions(weights: Weights, x: jax.Array) -> jax.Array:
    direction = weights["weight_v"]
    kernel = weights["weight_g"] * direction / jnp.sqrt((direction**2).sum((0, 1)))
    half = kernel.shape[-1] // 2
    return _gelu(_convolve(x, kernel, 1, padding=(half, half - 1)) + weights["bias"])


def _layer(weights: Weights, x: jax.Array, is_real: jax.Array) -> jax.Array:
    q, k, v = (_dense(weights, f"attention.{n}_proj", x).reshape(len(x), HEADS, -1) for n in "qkv")
    attended = jax.nn.dot_product_attention(q, k, v, mask=is_real).reshape(x.shape)
    x = _layer_norm(weights, "layer_norm", x + _dense(weights, "attention.out_proj", attended))
    hidden = _gelu(_dense(weights, "feed_forward.intermediate_dense", x))
    x += _dense(weights, "feed_forward.output_dense", hidden)
    return _layer_norm(weights, "final_layer_norm", x)


def _convolve(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x[None],
        kernel,
        [stride],
        [padding],
        dimension_numbers=("NHC", "OIH", "NHC"),
        feature_group_count=x.shape[1] // kernel.shape[1],
    )[0]


def _standardize_over_time(x: jax.Array, length: int, epsilon: float) -> jax.Array:
    is_real = jnp.arange(len(x))[:, None] < length
    return (x - x.mean(0, where=is_real)) * jax.lax.rsqrt(x.var(0, where=is_real) + epsilon)


def _layer_norm(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    x = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _dense(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def _gelu(x: jax.Array) -> jax.Array:
    return jax.nn.gelu(x, approximate=False)


def _under(weights: Weights, module: str) -> Weights:
    prefix = f"{module}."
    return {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith(prefix)}
