"""Run grxdata beside its peers, and print tables of ratios."""

import argparse

from bench import cnn, features, limits, sweep
from bench.harness import HEADINGS, in_fresh_process, print_table
from bench.workloads import WORKLOADS

OTHERS = {"tasks": features.tasks, "sweep": sweep.main, "limits": limits.main, "cnn": cnn.main}


def measure(parts, rows_by_part):
    results = []
    for part in parts:
        for row in rows_by_part.get(part, ()):
            results.append(in_fresh_process(*row))
            print(results[-1], flush=True)
    if results:
        print_table(HEADINGS, [result.row() for result in results])
    return results


def main():
    known = [*WORKLOADS, *features.FEATURES, *OTHERS]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {known} (default: all)")
    parser.add_argument("--chart", metavar="OUT.png", help="draw the workloads' ratios")
    options = parser.parse_args()
    parts = options.parts or known
    if unknown := set(parts) - set(known):
        parser.error(f"unknown parts: {sorted(unknown)}")

    results = measure(parts, WORKLOADS)
    if options.chart:
        from bench.chart import draw

        draw(results, options.chart)
    measure(parts, features.FEATURES)
    for part in filter(OTHERS.get, parts):
        in_fresh_process(OTHERS[part])


if __name__ == "__main__":
    main()
