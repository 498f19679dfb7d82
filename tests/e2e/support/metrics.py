"""Reads /metrics with Prometheus's own parser."""

from prometheus_client.parser import text_string_to_metric_families

from .client import Client


class Scrape:
    def __init__(self, server: Client) -> None:
        answer = server.request("GET", "/metrics")
        assert answer.status == 200
        assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        self.text = answer.body.decode()
        self.families = list(text_string_to_metric_families(self.text))

    def samples(self, name: str) -> list[tuple[dict[str, str], float]]:
        found = (sample for family in self.families for sample in family.samples)
        return [(sample.labels, sample.value) for sample in found if sample.name == name]

    def __call__(self, name: str, **labels: str) -> float:
        """The sum of the samples that have these labels."""
        samples = self.samples(name)
        assert samples, f"there is no {name}"
        return sum(value for own, value in samples if labels.items() <= own.items())
