"""What the benchmark measured, as lines, Markdown and JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from processes import Reply

# NVIDIA's figures for the SXM cards, a second: dense half-precision FLOPs on tensor cores, float32
# FLOPs without them, and bytes of memory traffic.
PEAKS = {
    "NVIDIA H100 80GB HBM3": (989e12, 67e12, 3.35e12),
    "NVIDIA H200": (989e12, 67e12, 4.8e12),
}


@dataclass
class Row:
    """Each entry is a reply, which may be {"error": ...}."""

    plait: dict[str, Reply] = field(default_factory=dict)  # by numerics
    peers: dict[str, Reply] = field(default_factory=dict)
    agreement: dict[str, Reply] = field(default_factory=dict)  # by numerics
    floor_ms: float | None = None


def floor_ms(hardware: str, cost: Reply) -> float | None:
    if hardware not in PEAKS or "half_flops" not in cost:
        return None
    half_rate, float_rate, bandwidth = PEAKS[hardware]
    arithmetic = cost["half_flops"] / half_rate + cost["float_flops"] / float_rate
    return 1e3 * float(max(arithmetic, cost["compulsory_bytes"] / bandwidth))


def cell(reply: Reply, key: str, form: str, unit: float = 1) -> str:
    if "error" in reply:
        return "fails"
    return "" if reply.get(key) is None else format(reply[key] / unit, form)


def timing_cells(reply: Reply) -> dict[str, str]:
    return {
        "ms": cell(reply, "ms", ".4g"),
        "cold s": cell(reply, "cold_s", ".2f"),
        "warm s": cell(reply, "warm_s", ".2f"),
        "MiB": cell(reply, "peak_bytes", ".0f", 2**20),
    }


def agreement_cells(verdict: Reply) -> dict[str, str]:
    if "error" in verdict:
        return {"agrees": "fails"}
    cells = {"agrees": "NO" if verdict["problems"] else "yes"}
    cells["float32"] = f"{verdict['float32'][1]:.1e}"
    cells["bound"] = f"{verdict['float32_bound']:.0e}"
    if "half" in verdict:
        cells["half"] = f"{verdict['half']:.2f}"
        cells["worst half"] = "{1:.2f} ({0})".format(*verdict["worst_half"])
    if "dropout" in verdict:
        cells["dropout"] = f"{verdict['dropout']:.2f}"
    return cells


def describe(reply: Reply) -> str:
    if "error" in reply:
        return f"fails: {reply['error'][:600]}"
    cells = agreement_cells(reply) if "problems" in reply else timing_cells(reply)
    return ", ".join(f"{title} {text}" for title, text in cells.items() if text)


def speed_cells(row: Row) -> dict[str, str]:
    """The first kind of numerics is the one that is compared with the fastest peer."""
    cells = {f"{name} ms": cell(reply, "ms", ".4g") for name, reply in row.plait.items()}
    cells |= {f"{name} ms": cell(reply, "ms", ".4g") for name, reply in row.peers.items()}
    ours = next(iter(row.plait.values()), {})
    if "ms" not in ours:
        return cells
    if best := fastest(row):
        cells["speed-up"] = f"{row.peers[best]['ms'] / ours['ms']:.2f}"
    if row.floor_ms:
        cells |= {"floor ms": f"{row.floor_ms:.3g}", "x floor": f"{ours['ms'] / row.floor_ms:.1f}"}
    return cells


def cost_cells(row: Row) -> dict[str, str]:
    ours = timing_cells(next(iter(row.plait.values()), {}))
    cells = {title: ours[title] for title in ("cold s", "warm s", "MiB")}
    if best := fastest(row):
        theirs = timing_cells(row.peers[best])
        cells |= {"peer": best, "its cold s": theirs["cold s"], "its MiB": theirs["MiB"]}
    return cells


def fastest(row: Row) -> str | None:
    times = {name: reply["ms"] for name, reply in row.peers.items() if "ms" in reply}
    return min(times, key=times.__getitem__, default=None)


def table(rows: list[dict[str, str]]) -> str:
    """Leaves out the columns that are empty."""
    filled = [title for row in rows for title, text in row.items() if text]
    last = ["speed-up", "floor ms", "x floor"]
    titles = sorted(dict.fromkeys(filled), key=lambda title: title in last)
    if len(titles) < 2:
        return ""
    widths = [max(len(title), *(len(row.get(title, "")) for row in rows)) for title in titles]
    lines = [titles, ["-" * width for width in widths]]
    lines += [[row.get(title, "") for title in titles] for row in rows]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


@dataclass
class Results:
    hardware: str
    command: str
    rows: dict[str, Row]

    def failures(self) -> list[str]:
        """Plait's. A peer that fails only leaves a gap."""
        found = []
        for name, row in self.rows.items():
            for numerics, reply in [*row.agreement.items(), *row.plait.items()]:
                problems = [reply["error"]] if "error" in reply else reply.get("problems", [])
                more = f", and {len(problems) - 3} more" if len(problems) > 3 else ""
                if problems:
                    found.append(f"{name}, {numerics}: {'; '.join(problems[:3])}{more}")
        return list(dict.fromkeys(found))

    def markdown(self) -> str:
        rows = self.rows.items()
        versions = {reply.get("version") for _, row in rows for reply in row.peers.values()}
        setting = ", ".join([self.hardware, *sorted(filter(None, versions))])
        verdicts = [
            {"workload": name, "numerics": numerics} | agreement_cells(verdict)
            for name, row in rows
            for numerics, verdict in row.agreement.items()
        ]
        parts = [
            f"{setting}: `{self.command}`\n",
            table([{"workload": name} | speed_cells(row) for name, row in rows]),
            table([{"workload": name} | cost_cells(row) for name, row in rows]),
            table(verdicts),
            "".join(f"- FAILED {failure}\n" for failure in self.failures()),
        ]
        return "\n".join(part for part in parts if part)

    def write(self, as_json: Path | None, as_markdown: Path | None) -> None:
        if as_json:
            as_json.write_text(json.dumps(asdict(self), indent=1) + "\n")
        if as_markdown:
            as_markdown.write_text(self.markdown())
