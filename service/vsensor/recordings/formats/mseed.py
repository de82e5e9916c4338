"""miniSEED, versions 2 and 3. Its samples are counts, and it has no units."""

from pathlib import Path

import pymseed

from vsensor.recordings.clock import plainest
from vsensor.recordings.reading import Reading
from vsensor.recordings.source import Source, parsing
from vsensor.recordings.traces import Trace, joined


def read_mseed(path: Path, reading: Reading) -> Source:
    traces, left_out = [], {}
    with parsing("miniSEED file"):
        whole = sum(record.reclen for record in pymseed.MS3Record.from_file(path))
        for channel in pymseed.MS3TraceList.from_file(path, unpack_data=True):
            name = ".".join(pymseed.sourceid2nslc(channel.sourceid))
            for segment in channel:
                if segment.sampletype == "t" or segment.samprate <= 0:
                    left_out[name] = "is a log"
                else:
                    rate_hz = plainest(1 / segment.samprate, 1e-7)
                    traces.append(Trace(name, "", rate_hz, segment.np_datasamples.copy(), segment.starttime))
    notes = ["Its last record is cut short, and is left out."] * (whole < path.stat().st_size)
    return joined(path, traces, reading, True, left_out=left_out, notes=notes)
