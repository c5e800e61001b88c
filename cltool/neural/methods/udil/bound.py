"""The coefficients (α, β, γ) of each old domain, and the error bound that they lower."""

import torch
from torch import Tensor, nn

from cltool.neural.methods.base import Pass
from cltool.neural.methods.parts.memory import Memory


class Bound:
    """Lasts for one domain. Its K old domains are those that still have samples in the memory."""

    def __init__(
        self, memory: Memory, current_samples: int, complexity: float, replayed: int | None = None
    ) -> None:
        self.domains, stored = memory.domain.unique(return_counts=True)
        self.logits = nn.Parameter(torch.zeros(3, len(self.domains), device=stored.device))
        self.complexity = complexity
        self.current_samples = current_samples
        self.stored = stored.float()
        # Dividing by a domain's expected rows in a replay batch keeps its mean unbiased in any draw.
        expected = self.stored * (replayed or memory.batch_size) / len(memory)
        self._shares = (memory.domain[:, None] == self.domains) / expected

    def coefficients(self) -> Tensor:
        """α, β and γ as the rows of a (3, K) tensor."""
        return self.logits.softmax(0)

    def set(self, coefficients: tuple[float, float, float]) -> None:
        """Give every old domain the same (α, β, γ)."""
        self.logits.data.copy_(torch.tensor(coefficients, dtype=torch.float32).log()[:, None])

    def shares(self, slots: Tensor) -> Tensor:
        """(R, K): `values @ shares` is the mean of the replayed rows' values in each old domain."""
        return self._shares.index_select(0, slots)

    def value(self, coefficients: Tensor, costs: Tensor) -> Tensor:
        """V_01 (eq. 15), the computable part of Theorem 3.4."""
        beta = coefficients[1]
        # α + γ = 1 - β
        spread = (1 + beta.sum()).square() / self.current_samples + ((1 - beta).square() / self.stored).sum()
        return (coefficients * costs).sum() + self.complexity * spread.sqrt()

    @torch.no_grad()
    def costs(self, step: Pass, shares: Tensor, teacher_logits: Tensor, domain_logits: Tensor) -> Tensor:
        """(3, K): the 0-1 terms that V_01 multiplies by α, β and γ."""
        predicted, teacher_predicted = step.out.logits.argmax(1), teacher_logits.argmax(1)
        mistakes = torch.stack(
            [predicted != teacher_predicted, predicted != step.y, teacher_predicted != step.y], dim=1
        )
        current, replayed = step.split(mistakes.float())
        disagreement, error, teacher_error = replayed.T @ shares

        # Lemma 6 with d_i against d_t as the classifier: each side's misses are a share of that side alone.
        looks_old = domain_logits.index_select(1, self.domains) >= domain_logits[:, -1:]
        current_looks_old, replayed_looks_old = step.split(looks_old.float())
        misses = ((1 - replayed_looks_old) * shares).sum(0) + current_looks_old.mean(0)
        half_divergence = (1 - misses).clamp(min=0)
        return torch.stack(
            [disagreement + teacher_error, current[:, 0].mean() + half_divergence + teacher_error, error]
        )
