"""A simulated structure and its gateway."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.signal.windows import tukey

from vsensor.client import Client, Gateway, Reply
from vsensor.engine.results import MEASURED, SOURCES, VIRTUAL
from vsensor.errors import Unavailable, VsensorError
from vsensor.streams.frames import Frame
from vsensor.wire.binary import encode_frame
from vsensor_training.structures.catalogue import simulate
from vsensor_training.structures.fault_injection import Sensors

_SEED = 1  # The shipped models were trained on seed 0, so none has seen these recordings.
TICK_S, FAIL_AT_S, _PATIENCE_S = 0.1, 2, 60
_ROUND_S = 900  # The streams are then made anew, or a demo left running would fill the disk.
HEADINGS = ["Structure", "Sensor", "Source", "Truth", "Estimate", "Sigma", "Error", "Unit", "NRMSE"]


class Rig:
    """One simulated structure. The service is given its truth only to hand on to the page."""

    def __init__(self, structure: str, sensor: str) -> None:
        recording = next(simulate(structure, _SEED))
        assert recording.rate_hz is not None
        recording.data[:] *= tukey(len(recording.data), 0.3)[:, None]  # It is played in a loop, which must not jump.
        self._model, self._sensor, self._recording, self._rate_hz = (structure, sensor, recording, recording.rate_hz)
        self._column, self._sensors = recording.names.index(sensor), Sensors(recording.data)
        self._decimals = max(4 - int(np.log10(np.abs(recording.data[:, self._column]).max())), 0)

    def round(self, client: Client) -> Iterator[list[str]]:
        """Stream from row 0, and yield a row of the table for each frame."""
        stream, truths = f"demo-{self._model}", self._recording.data[:, self._column]
        with suppress(VsensorError):  # Most likely there is none; any other cause meets the next call too.
            client.call("DELETE", stream, purge="true")
        client.call("PUT", stream, {"model": self._model})
        client.call("POST", stream, encode_frame(Frame(tuple(self._recording.names), self._recording.data)), "demo")
        squared_error = squared_truth = 0.0
        for reply in self._replies(client, stream):
            truth = truths.take(range(reply.first_row, reply.first_row + len(reply.value)), mode="wrap")
            source, numbers = MEASURED, [*truth[-1:], *[math.nan] * 4][:4]
            if self._sensor in reply.channels:
                at = reply.channels.index(self._sensor)
                value, virtual, source = (reply.value[:, at], reply.source[:, at] == VIRTUAL, reply.source[-1, at])
                squared_error += np.square(value - truth)[virtual].sum()
                squared_truth += np.square(truth)[virtual].sum()
                numbers = [truth[-1], value[-1], reply.sigma[-1, at], value[-1] - truth[-1]]
            figures = ["-".rjust(7) if math.isnan(number) else f"{number:7.{self._decimals}f}" for number in numbers]
            nrmse = f"{math.sqrt(squared_error / squared_truth):.3f}" if squared_truth else "-"
            unit = self._recording.channels[self._column].unit
            yield [self._model, self._sensor, SOURCES[source], *figures, unit, nrmse]

    def _replies(self, client: Client, stream: str) -> Iterator[Reply]:
        names, faults = self._recording.names, {}
        with Gateway(client, stream, names, _PATIENCE_S, ahead=1) as gateway:
            for tick in range(round(_ROUND_S / TICK_S)):
                with suppress(Unavailable):  # The gateway waits for the service to return.
                    if tick == round(FAIL_AT_S / TICK_S):
                        client.call("PUT", stream, {"fault": "cut"}, f"demo/{self._sensor}")
                    asked = client.call("GET", stream, route="demo")["faults"]
                    faults = {names.index(name): fault for name, fault in asked.items()}
                start, stop = (round(at * TICK_S * self._rate_hz) for at in (tick, tick + 1))
                yield from gateway.send(self._sensors.read(start, stop, faults), start)
