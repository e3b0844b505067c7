"""The chart in the README."""

from matplotlib.figure import Figure

from bench.harness import OURS


def draw(results, path):
    ratios = [result.best(OURS) / result.rates[result.best_library] for result in results]
    figure = Figure(figsize=(10, 0.9 + 0.29 * len(results)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([result.name for result in results], ratios, color="#2a6f97")
    labels = [f"{ratio:.1f}x as fast as {r.best_library}" for ratio, r in zip(ratios, results)]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="#999999", linewidth=1, zorder=0)
    axes.set_xlabel("grxdata's best speed over the fastest other library's")
    axes.set(xlim=(0, max(ratios) * 1.7), ylim=(len(results) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
