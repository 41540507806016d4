"""What a model's step asks of any device: operations, bytes and layers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from flopgrid.model.precisions import NUMBERS, PRECISIONS
from flopgrid.spec.question import Work
from flopgrid.workloads.programs.models.records import DECODING, PREFILL, TRAINING
from flopgrid.workloads.programs.program import ModelFacts, Part

ADAPTER_RANK = 16


@dataclass(frozen=True)
class Pass:
    """For one token."""

    weight_flops: float
    attention_flops: float


@dataclass
class Demand:
    work: Work
    precision: str  # of the weights

    @property
    def model(self) -> ModelFacts:
        assert self.work.program.model is not None
        return self.work.program.model

    def _parts(self, step: str, role: str) -> list[Part]:
        return [part for part in self.work.steps[step].parts if part.role == role]

    def _pass(self, step: str) -> Pass:
        each = (sum(part.flops for part in self._parts(step, role)) for role in ("weights", "attention"))
        return Pass(*(flops / self.work.steps[step].tokens for flops in each))

    @cached_property
    def decoding(self) -> Pass:
        return self._pass(DECODING)

    @cached_property
    def prefill(self) -> Pass:
        """It was traced at the mean context, and a prompt is shorter."""
        traced = self._pass(PREFILL)
        return Pass(traced.weight_flops, traced.attention_flops * self.work.sequence / self.work.context)

    @cached_property
    def training(self) -> Pass:
        return self._pass(TRAINING)

    # Weights

    @cached_property
    def value_bytes(self) -> float:
        """Of an activation, and of a weight that is not quantised."""
        return NUMBERS[PRECISIONS[PRECISIONS[self.precision].attention or self.precision].input].size

    @cached_property
    def narrow_bytes(self) -> float:
        """Of a weight in the precision, with its share of a scale."""
        precision, group = PRECISIONS[self.precision], self.work.group_in(self.precision)
        scale = NUMBERS[precision.scaling.type].size / (group or precision.scaling.block) if precision.scaling else 0
        return NUMBERS[precision.second].size + scale

    def _bytes(self, parameters: float, narrow: float) -> float:
        return narrow * self.narrow_bytes + (parameters - narrow) * self.value_bytes

    @cached_property
    def weight_bytes(self) -> float:
        return self._bytes(self.model.parameters, self.model.quantised)

    @cached_property
    def _met(self) -> tuple[float, float]:
        """Beside the experts, the weights that a token meets; and those of them that can be narrow."""
        met = self.decoding.weight_flops / 2 - self.model.in_experts * self.model.chosen_share
        return met, min(met, max(0, self.model.quantised - self.model.in_experts))

    @cached_property
    def narrow_share(self) -> float:
        """Of the operations on weights."""
        return 1 - 2 * (self._met[0] - self._met[1]) / self.decoding.weight_flops

    @cached_property
    def shared_bytes(self) -> float:
        return self._bytes(*self._met)

    def expert_bytes(self, tokens: float) -> float:
        """Of those that any of so many tokens chooses."""
        return float(self.model.in_experts * self.narrow_bytes * (1 - (1 - self.model.chosen_share) ** tokens))

    # What tokens leave behind

    @cached_property
    def cache_bytes(self) -> float:
        """Of one user, at the mean context."""
        size = NUMBERS[PRECISIONS[cache].input].size if (cache := self.work.cache_precision) else self.value_bytes
        return self.model.cache_values * size / self.work.steps[DECODING].tokens

    @cached_property
    def activation_bytes(self) -> float:
        """Of one token: the input and the output of every product with weights."""
        each = ((part.count, part.operation) for part in self._parts(DECODING, "weights"))
        values = sum(count * x.batch * x.m * (x.k + x.n) for count, x in each)
        return values * self.value_bytes / self.work.steps[DECODING].tokens

    @cached_property
    def widest_bytes(self) -> float:
        """The same, of the widest product alone."""
        return max(part.operation.k + part.operation.n for part in self._parts(DECODING, "weights")) * self.value_bytes

    @cached_property
    def state_bytes(self) -> float:
        """Of one token, between two layers."""
        return self.model.width * self.value_bytes

    @cached_property
    def trained(self) -> float:
        """Parameters. An adapter has a row for each input and output of a product."""
        adapters = ADAPTER_RANK * self.activation_bytes / self.value_bytes
        return adapters if self.work.task.has_adapters else self.model.parameters
