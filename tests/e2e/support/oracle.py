"""transformers in fp32, and how far a server's answers lie from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .client import Client


class Oracle:
    def __init__(self, folder: Path) -> None:
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        # Only the eager implementation caps attention scores.
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager"
        )

    def logits(self, tokens: Sequence[int]) -> Any:
        """A tensor whose row i is for the token that follows tokens[i]."""
        import torch

        with torch.no_grad():
            return self._model(input_ids=torch.tensor([list(tokens)]), use_cache=False).logits[0]


@dataclass(frozen=True)
class Disagreement:
    """Each is the worst over a sequence, in nats."""

    logprob: float  # Of each prompt token and generated token.
    top_logprob: float  # Of the likeliest token at each position.
    greedy: float  # By how much the oracle prefers another token to a generated one.

    def within(self, tolerance: float) -> bool:
        """Two tokens can trade places only if they lie within twice the tolerance."""
        limits = [(self.logprob, 1), (self.top_logprob, 1), (self.greedy, 2)]
        return all(error <= times * tolerance for error, times in limits)


def disagreement(
    client: Client, oracle: Oracle, prompt: Sequence[int], new_tokens: int = 16
) -> Disagreement:
    """Scores the prompt and continues it greedily, which covers both prefill and decode."""
    import torch

    choice = client.complete(
        list(prompt),
        max_tokens=new_tokens,
        temperature=0,
        repetition_penalty=1,
        ignore_eos=True,
        echo=True,
        logprobs=1,
        return_token_ids=True,
    )["choices"][0]
    tokens = [*prompt, *choice["token_ids"]]
    if len(tokens) != len(prompt) + new_tokens:
        raise ValueError(f"asked for {new_tokens} tokens and got {choice['token_ids']}")
    expected = oracle.logits(tokens).log_softmax(-1)[:-1]
    chosen = expected.gather(1, torch.tensor(tokens[1:])[:, None])[:, 0]
    best = expected.max(-1).values
    reported = choice["logprobs"]
    reported_best = [max(top.values()) for top in reported["top_logprobs"][1:]]
    regrets = (best - chosen)[len(prompt) - 1 :]
    return Disagreement(
        logprob=float((torch.tensor(reported["token_logprobs"][1:]) - chosen).abs().max()),
        top_logprob=float((torch.tensor(reported_best) - best).abs().max()),
        greedy=float(regrets.max()) if new_tokens else 0.0,
    )
