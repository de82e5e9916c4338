"""How the adaptive model does on recorded structures, each a folder with train/*.npz and test/*.npz.

For each set, as geometric means over its channels:
  gain      the mean squared error of `--kind linear` over the adaptive model's, each channel failed throughout
  band      the share of samples within 1.96 sigma: the lowest channel's, the median and the highest
  two       the error with the channel's best neighbour failed too, over that of a linear model trained without the
            two (for three channels; the mean, then the worst)
  followed  with the channel failing halfway, the next minute's mean squared error if its offset was never followed,
            over that if it was
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from vsensor.models import bundle
from vsensor.recordings import read

EDGE = 128  # Rows left unscored at each end of a file.


def train(folder, *options):
    with tempfile.TemporaryDirectory() as scratch:
        files = sorted((folder / "train").glob("*.npz"))
        command = [sys.executable, "-m", "vsensor", "train", *files, "--out", Path(scratch, "model"), *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return bundle.load(Path(scratch, "model"))[1]


def misses(engine, record, failed, start=0):
    """The first failed channel's errors and sigmas."""
    samples = record.copy()
    samples[start:, failed] = np.nan
    cells = engine.run_record(samples).cells[:, failed[0]]
    return cells["estimate"] - record[:, failed[0]], cells["sigma"]


def squared_error(engine, records, failed):
    """NaN if the channel is not estimated."""
    return gmean([np.mean(misses(engine, record, failed)[0][EDGE:-EDGE] ** 2) for record in records])


def summary(ratios, reduce=gmean):
    """Of the channels that both models estimate."""
    known = [ratio for ratio in ratios if np.isfinite(ratio)]
    return f"{reduce(known):.2f}" if known else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    for folder in parser.parse_args().sets:
        adaptive, linear = train(folder), train(folder, "--kind", "linear")
        card, records = adaptive.card, [read(path).data for path in sorted((folder / "test").glob("*.npz"))]
        covered = [at for at, name in enumerate(card.names) if card.scores[name].nrmse is not None]
        gains, bands, twos, followed = [], [], [], []
        for column in covered:
            gains.append(squared_error(linear, records, [column]) / squared_error(adaptive, records, [column]))
            errors, sigmas = np.hstack([misses(adaptive, record, [column]) for record in records])
            bands.append(np.mean(np.abs(errors) <= 1.96 * sigmas))
            half = len(records[0]) // 2
            minute = slice(half, half + round(60 * card.rate_hz))
            never, since = (np.mean(misses(adaptive, records[0], [column], at)[0][minute] ** 2) for at in (0, half))
            followed.append(never / since)
        for column in [covered[len(covered) * quarter // 4] for quarter in (1, 2, 3)]:
            target = card.names[column]
            neighbour = card.scores[target].leans_on[0]
            others = ",".join(name for name in card.names if name not in (target, neighbour))
            without = train(folder, "--kind", "linear", "--target", target, "--references", others)
            both = [column, card.names.index(neighbour)]
            twos.append(np.sqrt(squared_error(adaptive, records, both) / squared_error(without, records, both)))
        band = ", ".join(f"{share:.1%}" for share in np.quantile(bands, [0, 0.5, 1]))
        print(
            f"{folder.name}: {len(covered)} of {len(card.names)} channels; gain {summary(gains)}; band {band}; "
            f"two {summary(twos)}, {summary(twos, max)}; followed {summary(followed)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
