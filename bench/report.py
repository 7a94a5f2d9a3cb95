"""Turns measurements into Markdown tables and a chart, and puts them in the performance page."""

import re
import statistics
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from cases import CASES
from measure import RUNNERS, WORKLOADS, Result
from patterns import PATTERNS

PEERS = ["Dr.Jit", "Triton", "JAX", "Numba", "PyTorch"]
Cell = Callable[[str], str]


@dataclass
class Report:
    gpu: str
    # Bytes a second, read and written.
    bandwidth: float
    # By runner, then workload.
    results: dict[str, dict[str, Result]] = field(default_factory=dict)

    def result(self, runner: str, workload: str) -> Result:
        return self.results.get(runner, {}).get(workload, Result())

    def ratios(self, runner: str, base: str, among: Collection[str] = CASES) -> dict[str, float]:
        pairs = {it: [self.result(name, it).seconds for name in (runner, base)] for it in among}
        return {it: ours / theirs for it, (ours, theirs) in pairs.items() if ours and theirs}

    def time(self, runner: str) -> Cell:
        def cell(workload: str) -> str:
            result = self.result(runner, workload)
            return figure(result.seconds * 1e3) if result.seconds else result.fault or "–"

        return cell

    def ratio(self, runner: str, base: str, among: Collection[str] = CASES) -> Cell:
        ratios = self.ratios(runner, base, among)
        if ratios:
            ratios["mean"] = statistics.geometric_mean(ratios.values())
        return lambda workload: figure(ratios[workload], 2) if workload in ratios else "–"

    def table(
        self,
        runners: list[str],
        columns: dict[str, Cell],
        has_mean: bool = False,
        among: Collection[str] = CASES,
    ) -> str:
        """It has a row for each workload that the first of `runners` was given."""
        given = {workload for runner in runners for workload in self.results.get(runner, {})}
        titles = {name: WORKLOADS[name][0] for name in among if name in given}
        if not titles:
            return ""
        rows = [["Workload", *columns], ["---", *("--:" for _ in columns)]]
        rows += [[title, *(cell(it) for cell in columns.values())] for it, title in titles.items()]
        if has_mean:
            means = (cell("mean").replace("–", "") for cell in columns.values())
            rows.append(["**Geometric mean**", *(mean and f"**{mean}**" for mean in means)])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def beside_c(self, tier: str) -> str:
        columns: dict[str, Cell] = {}
        for mode, title in (("", "Exact"), (", fast", "Fast")):
            ours, theirs = tier + mode, "CUDA C" + mode
            columns[f"{title}: `{tier}`, ms"] = self.time(ours)
            if tier == "jit":
                columns[f"{title}: C, ms"] = self.time(theirs)
            columns[f"{title}: ÷ C"] = self.ratio(ours, theirs)
        return self.table([tier, f"{tier}, fast"], columns, has_mean=True)

    def patterns(self) -> str:
        columns = {"Twin, ms": self.time("CUDA C")}
        for tier in ("jit", "interp"):
            columns[f"`{tier}`, ms"] = self.time(tier)
            columns[f"`{tier}` ÷ twin"] = self.ratio(tier, "CUDA C", PATTERNS)
        return self.table(["jit", "interp"], columns, has_mean=True, among=PATTERNS)

    def memory(self) -> str:
        shares = [
            f"{CASES[workload][0].lower()} {it.bytes_moved / it.seconds / self.bandwidth:.0%}"
            for workload, it in self.results.get("jit", {}).items()
            if it.bytes_moved and it.seconds
        ]
        copy = f"GPU: {self.gpu}. A copy moves {self.bandwidth / 1e12:.2f} TB/s, read plus written."
        return f"{copy}\nThe JIT's share of that: {', '.join(shares)}." if shares else ""

    def sections(self) -> dict[str, str]:
        ours = {"`jit`": self.time("jit"), "`jit`, fast": self.time("jit, fast")}
        cpu = {f"{name}, ms": self.time(name) for name in ("cpu", "numexpr", "NumPy")}
        cpu["numexpr ÷ cpu"] = self.ratio("numexpr", "cpu")
        return {
            "jit": self.beside_c("jit"),
            "memory": self.memory(),
            "interp": self.beside_c("interp"),
            "patterns": self.patterns(),
            "peers": self.table(PEERS, ours | {peer: self.time(peer) for peer in PEERS}),
            "cpu": self.table([name for name, it in RUNNERS.items() if it.is_on_cpu], cpu),
        }

    def draw(self, path: Path) -> None:
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        chart = Figure(figsize=(9, 5), layout="constrained")
        axes, rows = chart.subplots(), list(CASES)
        ours = {"jit": ("o", "#0b3d91"), "jit, fast": ("o", "#3fa7ff"), "interp": ("o", "#999999")}
        colours = ["#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000"]
        peers = dict(zip(PEERS, zip("sD^vx", colours, strict=True), strict=True))
        for place, (runner, (marker, colour)) in enumerate((ours | peers).items()):
            ratios = self.ratios(runner, "CUDA C")
            heights = [rows.index(workload) + (place - 3.5) * 0.08 for workload in ratios]
            label, size = (f"gpuvm {runner}", 50) if runner in ours else (runner, 22)
            axes.scatter(list(ratios.values()), heights, size, colour, marker=marker, label=label)
        for row in range(0, len(rows), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", zorder=0)
        axes.axvline(1, color="black", linewidth=0.8, zorder=0.5)
        axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.5), title=self.gpu)
        axes.set_xlabel("Time ÷ that of exact CUDA C. Less is better.")
        axes.set_yticks(range(len(rows)), [title for title, _ in CASES.values()])
        axes.xaxis.set_major_formatter("{x:g}")
        chart.legend(loc="outside right center", frameon=False)
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpuvm"}):
            chart.savefig(path, metadata={"Date": None})


def figure(value: float, decimals: int = 3) -> str:
    """About three digits."""
    return f"{value:.{min(decimals, sum(value < bound for bound in (1, 10, 100)))}f}"


def paste(page: Path, sections: dict[str, str]) -> None:
    """Replaces what stands between `<!-- NAME -->` and `<!-- end -->`, for those measured."""

    def section(found: re.Match[str]) -> str:
        text = sections.get(found[1])
        return f"<!-- {found[1]} -->\n\n{text}\n\n<!-- end -->" if text else found[0]

    page.write_text(re.sub(r"(?s)<!-- (\w+) -->.*?<!-- end -->", section, page.read_text()))
