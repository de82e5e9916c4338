"""Each binary format as its own library writes it, and files joined by time."""

import h5py
import numpy as np
import pymseed
import pytest
from nptdms import ChannelObject, TdmsWriter
from numpy.testing import assert_array_equal
from scipy.io import savemat

from support import NAMES, read_csv, vibration, vsensor
from vsensor.errors import VsensorError
from vsensor.models.card import Channel
from vsensor.recordings import Reading, Recording, open_source, open_sources, read
from vsensor.recordings.matching import columns_of

DATA = np.rint(vibration(3000) * 1000).astype(np.int32)
START = np.datetime64("2024-05-31T14:00:00", "ns")


def mseed(path, channel, values, after_s=0.0, rate=100.0):
    traces, start = pymseed.MS3TraceList(), int(START.astype(int)) + round(after_s * 1e9)
    traces.add_data(f"FDSN:XX_BRG__H_N_{channel}", np.ascontiguousarray(values), "i", rate, starttime=start)
    traces.to_file(str(path), format_version=2, max_record_length=512, encoding=pymseed.DataEncoding.STEIM1)
    return path


def test_files_of_one_channel_each_are_joined_by_time_for_each_period(tmp_path):
    for day in (0, 2):
        for column in range(4):
            mseed(
                tmp_path / f"XX.{column}.{day}", column, DATA[5 * column :, column] + day, day * 86_400 + column * 0.05
            )
    first, second = open_sources([tmp_path])
    assert (first.names[3], second.start_ns - first.start_ns) == ("XX.BRG..HN3", 2 * 86_400e9)
    assert_array_equal(Recording.of(second).data, np.where(np.arange(3000)[:, None] < [0, 5, 10, 15], np.nan, DATA + 2))

    vsensor("train", tmp_path, "--out", tmp_path / "m", "--kind", "linear")
    vsensor("fill", tmp_path / "m", *sorted(tmp_path.glob("XX.[0-2].0")), "--out", tmp_path / "out.csv")
    filled = read_csv(tmp_path / "out.csv")
    assert (filled["time"][1], filled["XX.BRG..HN3.source"][99]) == ("2024-05-31T14:00:00.010000Z", "virtual")


def test_replay_places_a_file_by_its_start(service, stream, tmp_path):
    for minute in (0, 1, 0):
        stamps = np.datetime_as_string(START + np.timedelta64(minute, "m") + np.arange(50) * 10**7)
        rows = "".join(f"{stamp},{a},{b}\n" for stamp, (a, b) in zip(stamps, DATA[50 * minute :, :2], strict=False))
        (tmp_path / "r.csv").write_text("time,a,b\n" + rows)
        vsensor("replay", tmp_path / "r.csv", "--url", service.url, "--stream", stream, "--speed", 0)
    about = service.ok("GET", f"streams/{stream}")
    assert (about["start"], about["stored"]) == (1_717_164_000_000, 6050)


def test_files_that_cannot_be_joined_say_why_and_a_shift_is_told(tmp_path):
    first = mseed(tmp_path / "a", 0, DATA[:, 0])
    assert "moved by 0.30 of a row" in open_source([first, mseed(tmp_path / "b", 1, DATA[:, 1], 0.013)]).notes[0]
    for other, cause in (
        (mseed(tmp_path / "c", 1, DATA[:, 1], rate=50), "at 50 Hz, but .* at 100 Hz"),
        (mseed(tmp_path / "d", 0, DATA[:, 1], 1), "two different samples 1 s after"),
        (mseed(tmp_path / "e", 0, DATA[:, 1], 1e7), "rows apart"),
    ):
        with pytest.raises(VsensorError, match=cause):
            open_source([first, other])


def test_tdms_groups_are_chosen_by_the_model_or_by_name(tmp_path):
    def write(*groups):
        with TdmsWriter(path := tmp_path / "r.tdms") as writer:
            writer.write_segment([ChannelObject(*group) for group in groups])
        return path

    fast, slow = {"wf_increment": 0.01, "unit_string": "g"}, {"wf_increment": 1.0}
    path = write(("fast", "a", DATA[:, 0], fast), ("slow", "t1", DATA[:30, 1], slow))
    assert "--group 'slow' reads" in open_source([path]).left_out["t1"]
    assert [read(path, reading).names for reading in (Reading(wanted=["T1"]), Reading(group="slow"))] == [["t1"]] * 2
    with pytest.raises(VsensorError, match=r"'a' more than once. Choose, as with --group"):
        read(path := write(("run 1", "a", DATA[:, 0], fast), ("run 2", "a", DATA[:, 1], fast)))
    assert_array_equal(read(path, Reading(group="run 2")).data[:, 0], DATA[:, 1])
    stamps = (START + np.arange(3000) * np.timedelta64(5, "ms")).astype("datetime64[us]")
    table = read(write(("log", "When", stamps), ("log", "a", DATA[:, 0])))
    assert (table.names, table.rate_hz) == (["a"], 200)


def test_matlab_matrices_structures_and_version_7_3(tmp_path):
    savemat(tmp_path / "a.mat", {"run": {"data": DATA.T, "fs": 100, "names": np.array(NAMES, object), "units": "g"}})
    savemat(tmp_path / "b.mat", {"t": np.arange(3000) / 100, "fft": DATA[:9]} | dict(zip(NAMES, DATA.T, strict=True)))
    with h5py.File(tmp_path / "c.mat", "w", userblock_size=512) as file:
        file.update({name: column[None] for name, column in zip(NAMES, DATA.T, strict=True)} | {"dt": [[0.01]]})
    with (tmp_path / "c.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    for name in "abc":
        found = read(tmp_path / f"{name}.mat")
        assert (found.names, found.rate_hz, found.channels[0].unit) == (NAMES, 100, "g" * (name == "a"))
        assert_array_equal(found.data, DATA)


@pytest.mark.parametrize("suffix", ["parquet", "tdms", "lvm", "uff", "mseed", "mat", "at2", "csv", "npz", "xyz"])
@pytest.mark.parametrize("content", [b"", np.random.default_rng(0).bytes(3000)], ids=["empty", "noise"])
def test_what_is_not_of_its_format_is_refused(tmp_path, suffix, content):
    (path := tmp_path / f"r.{suffix}").write_bytes(content)
    with pytest.raises(VsensorError, match=path.name):
        read(path)


@pytest.mark.parametrize(
    ("header", "unit", "cause"),
    [
        ("ACC 1 [m/s^2],b", "m/s²", None),
        ("acc  1 (µm/m),b", "microstrain", None),
        ("acc 1 [mV],b", "MV", "in 'mV', but the model has it in 'MV'"),
        ("acc 1 (cm/s2),b", "m/s2", "in 'cm/s2', but the model has it in 'm/s2'"),
        ("ACC 1,acc 1", "g", "too alike"),
    ],
)
def test_names_and_units_match_in_any_spelling_and_never_across_units(tmp_path, header, unit, cause):
    (path := tmp_path / "r.csv").write_text(f"{header}\n1,2\n3,5\n", encoding="utf-8")
    arguments = read(path), [Channel(name="Acc 1", unit=unit)], 100, "the model"
    if cause is None:
        assert columns_of(*arguments) == {"Acc 1": 0}
    else:
        with pytest.raises(VsensorError, match=cause):
            columns_of(*arguments)


def test_an_lvm_file_keeps_the_gap_between_its_segments(tmp_path):
    def segment(second, rows):
        head = f"\t\nChannels\t1\t\nDate\t2024/05/31\t\nTime\t14:00:0{second}\t\nX0\t0\t\nDelta_X\t0.500000\t\n"
        return f"{head}***End_of_Header***\nX_Value\ta\tComment\n" + "".join(f"\t{row}\n" for row in rows)

    head = "LabVIEW Measurement\nSeparator\tTab\nX_Columns\tNo\n***End_of_Header***\n"
    (path := tmp_path / "r.lvm").write_text(head + segment(0, [1, 2]) + segment(2, [3, 4]))
    assert_array_equal(read(path).data[:, 0], [1, 2, np.nan, np.nan, 3, 4])
    assert (read(path).rate_hz, open_source([path]).start_ns) == (2, START.astype(int))
