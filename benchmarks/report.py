"""Results as a Markdown table."""

from collections.abc import Iterable, Sequence
from statistics import median

from .contenders import Result

COLUMNS = ("task", "contender", "µs an event", "least to most", "× streamnb's", "parts", "accuracy")


def table(results: dict[str, list[Result]]) -> str:
    """Medians over the rounds. Each ratio is between the two results of one round."""
    rows = []
    for task in ("learn", "score"):
        parts = {name: [getattr(result, task) for result in rounds] for name, rounds in results.items()}
        costs = {name: [sum(one.values()) for one in rounds] for name, rounds in parts.items() if rounds[0]}
        for name, cost in costs.items():
            ratio = shares = accuracy = ""
            if name != "streamnb" and "streamnb" in costs:
                ratios = [theirs / ours for theirs, ours in zip(cost, costs["streamnb"], strict=True)]
                ratio = f"{median(ratios):.2f} ({_spread(ratios)})"
            if len(parts[name][0]) > 1:
                shares = ", ".join(
                    f"{part} {median(one[part] for one in parts[name]):.2f}" for part in parts[name][0]
                )
            if task == "score" and results[name][0].accuracy is not None:
                accuracy = f"{results[name][0].accuracy:.3f}"
            rows.append((task, name, f"{median(cost):.2f}", _spread(cost), ratio, shares, accuracy))
    return markdown(COLUMNS, rows)


def markdown(columns: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    rows = [columns, ("---",) * len(columns), *body]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _spread(values: list[float]) -> str:
    return f"{min(values):.2f} to {max(values):.2f}"
