from vsensor.cli.commands import SimulateOptions
from vsensor.recordings.formats.npz import write_npz
from vsensor_training.structures.catalogue import simulate


def run(structure: str, options: SimulateOptions) -> None:
    # All are computed before one is written, so that a failure leaves no half of a set.
    recordings = list(simulate(structure, options.seed, options.motions, options.scale))
    for recording in recordings:
        write_npz(recording, options.out / recording.path)
    print(f"Wrote {len(recordings)} recordings of {', '.join(recordings[0].names)} to {options.out}.")
