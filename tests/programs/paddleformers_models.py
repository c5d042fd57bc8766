"""The recipe for PaddleFormers, against that library's own loss and gradients."""

import sys

import numpy as np
import paddle
import paddle.distributed as dist
from paddle.distributed import fleet
from paddleformers import transformers

from ..support.processes import run_ranks
from ..support.recipes import recipes

SIZES = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 0,
    "initializer_range": 0.3,
    "max_sequence_length": 12,
    "fuse_rms_norm": False,
    "_attn_implementation": "eager",
}
MODELS = {
    "Llama": ("LlamaForCausalLM", "LlamaConfig", {"tie_word_embeddings": False}),
    "Gemma 3": ("Gemma3ForCausalLM", "Gemma3TextConfig", {"final_logit_softcapping": 3.0}),
    "Phi-3": ("Phi3ForCausalLM", "Phi3Config", {}),
    "ERNIE 4.5": ("Ernie4_5ForCausalLM", "Ernie4_5Config", {}),
}
TOKENS = np.random.default_rng(0).integers(1, 96, (2, 13))
IS_REAL = np.arange(12) >= np.array([[4], [0]])  # The first sequence is padded on the left.
IDS, LABELS, MASK = map(
    paddle.to_tensor,
    (TOKENS[:, :-1] * IS_REAL, np.where(IS_REAL, TOKENS[:, 1:], -100), IS_REAL.astype("i8")),
)


def model_of(title, **options):
    paddle.seed(0)
    model, config, own = MODELS[title]
    return getattr(transformers, model)(getattr(transformers, config)(**SIZES | own | options))


def our_loss(model, group=None):
    return recipes.mean_of_real(recipes.paddleformers_loss(model, IDS, LABELS, MASK, group), MASK)


def loss_of_logits(logits):
    logs = logits - paddle.logsumexp(logits, -1, keepdim=True)
    each = -paddle.take_along_axis(logs, LABELS.clip(min=0).unsqueeze(-1), -1).squeeze(-1)
    return (each * MASK.astype("float32")).sum() / IS_REAL.sum()


def loss_and_gradients(model, loss):
    model.clear_gradients(False)
    loss.backward()
    return [loss.numpy(), *(x.grad.numpy().copy() for x in model.parameters())]


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5 * abs(theirs).max())


def on_one_rank(title):
    model = model_of(title)
    ours = loss_and_gradients(model, our_loss(model))
    own = model(IDS, attention_mask=MASK.astype("bool"), labels=LABELS, return_dict=True)
    assert_close(ours, loss_and_gradients(model, own.loss))
    assert abs(model(IDS, labels=LABELS, return_dict=True).loss.item() - ours[0]) > 1e-4
    assert model.generate(IDS[1:], max_new_tokens=2, eos_token_id=None)[0].shape == [1, 2]
    print(f"{title}: {ours[0]:.6f}, and its own loss is {own.loss.item():.6f}")


def give_gloo_the_collectives_of_nccl():
    """These C++ bindings raise on a CPU. Each is made of one that works."""

    def gathered(group, x):
        parts = [paddle.empty_like(x) for _ in range(group.size())]
        group.all_gather(parts, x.contiguous(), True).wait()
        return parts

    def all_gather(group, out, x, *_):
        out.copy_(paddle.concat(gathered(group, x)), True)

    def reduce_scatter(group, out, x, *_):
        out.copy_(sum(gathered(group, x)).chunk(group.size())[group.rank()].contiguous(), True)
        return group.barrier()

    paddle._C_ops.c_identity = lambda x, *_: x.clone()
    gloo = paddle.base.core.ProcessGroupGloo
    gloo.all_reduce_on_calc_stream = lambda group, x, op: group.all_reduce(x, op, True).wait()
    gloo.all_gather_into_tensor_on_calc_stream = all_gather
    gloo.reduce_scatter_tensor = reduce_scatter


def on_two_ranks():
    """Each rank's loss and gradients are those of the whole model, or its slices of them."""
    whole = model_of("Llama")
    logits = whole(IDS, attention_mask=MASK, return_dict=True).logits
    loss, *gradients = loss_and_gradients(whole, loss_of_logits(logits))

    give_gloo_the_collectives_of_nccl()
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {"dp_degree": 1, "mp_degree": 2, "pp_degree": 1}
    fleet.init(is_collective=True, strategy=strategy)
    group, rank = fleet.get_hybrid_communicate_group().get_model_parallel_group(), dist.get_rank()

    def own_part(x, parameter):
        axes = [i for i, extent in enumerate(parameter.shape) if extent != x.shape[i]]
        return np.split(x, 2, axes[0])[rank] if axes else x

    for sequence_parallel in False, True:
        split = {"tensor_model_parallel_size": 2, "tensor_parallel_rank": rank}
        model = model_of("Llama", sequence_parallel=sequence_parallel, **split)
        for ours, theirs in zip(model.parameters(), whole.parameters(), strict=True):
            ours.set_value(own_part(theirs.numpy(), ours))
        found = loss_and_gradients(model, our_loss(model, group))
        # The embedding's gradient has passed through every layer. The head is the last parameter.
        ends = model.parameters()[0], model.parameters()[-1]
        expected = map(own_part, (gradients[0], gradients[-1]), ends)
        assert_close([*found[:2], found[-1]], [loss, *expected])
    dist.barrier()
    print("finished")


if sys.argv[1:] == ["rank"]:
    on_two_ranks()
else:
    for title in MODELS:
        on_one_rank(title)
    run_ranks(2, "-m", __spec__.name, "rank")
    print("Llama on two ranks: the loss and the gradients of one")
