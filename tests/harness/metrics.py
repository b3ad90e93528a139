"""One scrape, read by Prometheus's own parser."""
from prometheus_client.parser import text_string_to_metric_families


class Metrics:
    """Names are given without the prefix. Labels that are left out match anything."""

    def __init__(self, text, prefix="gpuwarden_"):
        self.text = text
        self.prefix = prefix
        self.families = list(text_string_to_metric_families(text))

    def samples(self, name, **labels):
        return [
            sample for family in self.families for sample in family.samples
            if sample.name == self.prefix + name and labels.items() <= sample.labels.items()]

    def value(self, name, **labels):
        """The value of the one matching series, or None if there is none."""
        samples = self.samples(name, **labels)
        assert len(samples) <= 1, samples
        return samples[0].value if samples else None

    def labels(self, name, **labels):
        (sample,) = self.samples(name, **labels)
        return sample.labels

    def series(self):
        return [
            (sample.name, *sorted(sample.labels.items()))
            for family in self.families for sample in family.samples]

    def reasons(self, uuid=""):
        """The reasons of a GPU's findings, or by default of the node's."""
        return {sample.labels["reason"] for sample in self.samples("finding", uuid=uuid)}
