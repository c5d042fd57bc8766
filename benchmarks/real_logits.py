"""A real language model's logits, over plain rows. `make bench-language-model` runs it."""

from pathlib import Path

from .timing import measure

# isort: split
import paddle

from examples.language_model.gpt2 import last_states

from .rows import PLAIN, VOCABULARY, pair_of
from .steps import DTYPES, FUNCTIONS, step

TEMPERATURES = (1, 0.3, 0.1)


def main() -> None:
    text = (Path(__file__).parent.parent / "docs/recipes.md").read_text()
    _, states, embeddings = last_states(text[:1000], VOCABULARY[0])
    paddle.seed(0)
    real = [(x @ embeddings.T).numpy() for x in (states, states + paddle.randn(states.shape) / 4)]
    plain = pair_of(PLAIN, real[0].shape)
    print("| time over plain rows | " + " | ".join(f"at {each}" for each in TEMPERATURES) + " |")
    print("| --- " * (1 + len(TEMPERATURES)) + "|")
    for name in FUNCTIONS:
        for dtype in DTYPES:
            calls = {str(t): step(name, real, dtype, temperature=t) for t in TEMPERATURES}
            calls["plain"] = step(name, plain, dtype, temperature=PLAIN.temperature)
            seconds = measure(calls, rounds=7)
            ratios = (f"{seconds[str(each)] / seconds['plain']:.2f}" for each in TEMPERATURES)
            print(f"| {name} {dtype} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
