"""Just enough of GPT-2 to get real logits: distilbert/distilgpt2 (Apache 2.0) from Hugging Face."""

import math

import paddle
import safetensors.numpy
from huggingface_hub import hf_hub_download
from paddle import Tensor
from paddle.nn import functional
from tokenizers import Tokenizer

MODEL, LAYERS, HEADS = "distilbert/distilgpt2", 6, 12


def last_states(text: str, most_tokens: int) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens, the state at each, and the embeddings that turn states into logits."""
    stored = safetensors.numpy.load_file(hf_hub_download(MODEL, "model.safetensors"))
    weights = {name.removeprefix("transformer."): paddle.to_tensor(x) for name, x in stored.items()}
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    tokens = paddle.to_tensor(list(tokenizer.encode(text).ids)[:most_tokens])
    count = len(tokens)

    def linear(x: Tensor, name: str) -> Tensor:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normed(x: Tensor, name: str) -> Tensor:
        return functional.layer_norm(
            x, x.shape[-1], weights[f"{name}.weight"], weights[f"{name}.bias"]
        )

    future = paddle.triu(paddle.full([count, count], -math.inf), 1)
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:count]
    for layer in (f"h.{i}" for i in range(LAYERS)):
        mixed = linear(normed(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        query, key, value = mixed.reshape([count, 3, HEADS, -1]).transpose([1, 2, 0, 3]).unbind()
        scores = query @ key.transpose([0, 2, 1]) / math.sqrt(key.shape[-1]) + future
        attended = (functional.softmax(scores) @ value).transpose([1, 0, 2]).reshape([count, -1])
        x = x + linear(attended, f"{layer}.attn.c_proj")
        hidden = linear(normed(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        x = x + linear(functional.gelu(hidden, approximate=True), f"{layer}.mlp.c_proj")
    return tokens, normed(x, "ln_f"), weights["wte.weight"]
