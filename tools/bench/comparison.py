"""One load, given in turn to Oriel and to each peer that can take it."""

import dataclasses
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tests.e2e.support.client import HttpError
from tests.e2e.support.server import ServerExited

from .contenders import Contender, Oriel
from .llama_cpp import LlamaCpp
from .loads import Sample, Trial
from .machine import Limits, Machine
from .model_cost import read_model_cost
from .report import FAILED, MET, MISSED, Line

FAULTS = (OSError, ValueError, HttpError, ServerExited)


@dataclass(frozen=True)
class Goal:
    """Zero asks for nothing."""

    share: float = 0  # Of the machine's limit.
    ratio: float = 0  # To the faster of llama.cpp and its forks,
    or_share: float = 0  # unless this share is reached.
    rate: float = 0
    ratio_to_forks: float = 0  # If set, `ratio` is to llama.cpp alone.

    def __str__(self) -> str:
        ratio = "not behind a peer" if self.ratio == 1 else f"{self.ratio:g} times the faster peer"
        if self.ratio_to_forks:
            ratio = f"{self.ratio:g} times llama.cpp, and {self.ratio_to_forks:g} times a fork"
        parts = {
            f"{self.share:.0%} of the limit": self.share,
            ratio + (f", or {self.or_share:.0%}" if self.or_share else ""): self.ratio,
            f"{self.rate:,.0f} tokens/s": self.rate,
        }
        return "; ".join(text for text, asked in parts.items() if asked)

    def judge(self, rate: float, share: float, ratio: float | None) -> str:
        if rate < self.rate or share < self.share:
            return MISSED
        if not self.ratio or 0 < self.or_share <= share:
            return MET
        if ratio is None:
            return "needs llama.cpp"
        return MET if ratio >= self.ratio else MISSED


class Comparison:
    def __init__(
        self,
        work: str,
        trial: Trial,
        goal: Goal,
        contenders: Sequence[Contender],
        machine: Machine | None,
    ) -> None:
        """With a machine, the rate is also given as a share of its limit."""
        self.trial = trial
        self._work, self._goal, self._machine = work, goal, machine
        self.contenders = [contender for contender in contenders if contender.takes(trial)]
        self.samples: dict[str, list[Sample]] = {each.name: [] for each in self.contenders}
        self._faults: dict[str, str] = {}
        self._nearby: list[Limits] = []  # The better of the probes around each of Oriel's samples.

    def run(self, seed: int) -> None:
        """One round. The order is reversed for the next, so that a drift favours no one."""
        for contender in self.contenders:
            try:
                self._sample(contender, seed)
            except FAULTS as fault:
                self._faults[contender.name] = str(fault)
        self.contenders.reverse()

    def _sample(self, contender: Contender, seed: int) -> None:
        machine = self._machine if contender.name == Oriel.name else None
        before = [machine.probe()] if machine else []
        self.samples[contender.name].append(contender.run(self.trial, seed))
        if machine:
            self._nearby.append(Limits.best_of([*before, machine.probe()]))

    def lines(self) -> list[Line]:
        notes = [f"{name} failed: {fault}" for name, fault in self._faults.items()]
        if not self.samples[Oriel.name]:
            failed = Line(self._work, str(self._goal), "", FAILED, notes=tuple(notes))
            return [failed] if notes else []
        rates = {name: [s.rate for s in own] for name, own in self.samples.items() if own}
        ours = rates.pop(Oriel.name)
        figure, share = self._figure(ours), 0.0
        if self._machine:
            cost = read_model_cost(self.trial.model.folder)
            if self.trial.quantization:
                kept = (self.samples[Oriel.name][0].weight_bytes or 0) / cost.file_bytes
                cost = dataclasses.replace(cost, weight_size=cost.weight_size * kept)
            work, integers = self.trial.load.work(cost), bool(self.trial.quantization)
            least, limit = self._machine.best.least_seconds(work, integers)
            share = max(ours) * least / self.trial.load.tokens
            nearby = statistics.median(
                rate * limits.least_seconds(work, integers)[0] / self.trial.load.tokens
                for rate, limits in zip(ours, self._nearby, strict=True)
            )
            figure += f", {share:.1%} of the {limit} ({nearby:.1%} at the time)"
        ratios = {name: max(ours) / max(theirs) for name, theirs in rates.items()}
        peers = [f"{name} {self._figure(rates[name])}: {ratios[name]:.2f} times" for name in rates]
        goal = self._goal
        fork_factor = goal.ratio / goal.ratio_to_forks if goal.ratio_to_forks else 1
        judged = [
            ratios[peer.name] * (1 if peer.name == "llama.cpp" else fork_factor)
            for peer in self.contenders
            if isinstance(peer, LlamaCpp) and peer.name in ratios
        ]
        verdict = goal.judge(max(ours), share, min(judged, default=None))
        data = {
            "load": dataclasses.asdict(self.trial.load),
            "model": self.trial.model.name,
            "share": share or None,
            "limits": self._nearby,
            "ratios": ratios,
            "samples": self.samples,
        }
        return [
            Line(
                self._work,
                str(self._goal),
                figure,
                FAILED if self._faults else verdict if str(self._goal) else "",
                tuple(peers),
                (*notes, *self._causes()),
                data,
            )
        ]

    def _figure(self, rates: list[float]) -> str:
        unit = "turns/min" if self.trial.load.turns else "tokens/s"
        digits = 0 if max(rates) >= 100 else 1
        median = f" (median of {len(rates)}: {statistics.median(rates):,.{digits}f})"
        return f"{max(rates):,.{digits}f} {unit}{median if len(rates) > 1 else ''}"

    def _causes(self) -> list[str]:
        """What a reader must know to tell where a ratio comes from."""
        firsts = {name: own[0] for name, own in self.samples.items() if own}
        ours, notes = firsts[Oriel.name], []
        for name, first in firsts.items():
            if first.prompt_tokens != ours.prompt_tokens and self.trial.load.prompt > 1:
                notes.append(
                    f"{name} counted {first.prompt_tokens:,} prompt tokens, "
                    f"and Oriel {ours.prompt_tokens:,}."
                )
        if self.trial.load.turns:
            prefilled = [
                f"{name} {first.prompt_tokens - first.cached_tokens:,}"
                for name, first in firsts.items()
                if first.cached_tokens is not None
            ]
            least = ours.prompt_tokens - ours.ideal_cached_tokens
            notes.append(
                f"Tokens prefilled in the first round: {', '.join(prefilled)}; ideal {least:,}."
            )
        elif self.trial.load.kind != "prefill" and ours.events < self.trial.load.tokens:
            notes.append(f"{ours.events:,} events carried {self.trial.load.tokens:,} tokens.")
        return notes
