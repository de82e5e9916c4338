from argparse import Namespace

from vsensor.recordings.formats.npz import write_npz
from vsensor_training.structures.catalogue import simulate


def run(arguments: Namespace) -> None:
    # All are computed before one is written, so that a failure leaves no half of a set.
    recordings = list(simulate(arguments.structure, arguments.seed, arguments.motions, arguments.scale))
    for recording in recordings:
        write_npz(recording, arguments.out / recording.path)
    print(f"Wrote {len(recordings)} recordings of {', '.join(recordings[0].names)} to {arguments.out}.")
