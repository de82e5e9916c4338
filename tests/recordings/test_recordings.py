import numpy as np
import pytest
from numpy.testing import assert_array_equal

from vsensor.errors import VsensorError
from vsensor.recordings import Reading, open_source, read

CLEAN = "time,a,b\n0.00,1.5,-2\n0.01,,3e2\n0.02,0.25,4\n"
VALUES = [[1.5, -2], [np.nan, 300], [0.25, 4]]


def read_text(tmp_path, text):
    (tmp_path / "r.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(tmp_path / "r.csv")


def stamped(*stamps):
    return "Timestamp,a,b\n" + "".join(
        f"{s},{row}\n" for s, row in zip(stamps, ["1.5,-2", ",300", ".25,4"], strict=True)
    )


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",,", ",nan,").replace(",", "   "),
        CLEAN.encode("utf-16"),
        ("Brücke, Süd\n" + CLEAN).encode("cp1252"),
        "sep=;\n" + CLEAN.replace(",", ";") + "End of export\n",
        CLEAN + "0.03,1",
        CLEAN.replace("0.02", "time,a,b\n0.02"),
        CLEAN.replace("time", "Zeit [s]").replace("-2", "\N{MINUS SIGN}2"),
        "Date,Time,a,b\n31.05.2024,23:59:59.99,1.5,-2\n01.06.2024,00:00:00,,300\n01.06.2024,00:00:00.01,.25,4\n",
        stamped("23:59:59.99", "00:00:00.00", "00:00:00.01"),
        stamped("31 May 2024 14:00:00.00", "31 May 2024 14:00:00.01", "31 May 2024 14:00:00.02"),
        stamped("2024-10-27 02:59:59.99+02:00", "2024-10-27 02:00:00+01:00", "2024-10-27 02:00:00.01+01:00"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",,", ",NaN,"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n") + ",,\n",
        "Bridge 7, north span\n2024 survey,,\n,,\n" + CLEAN,
        "Rate,100\n" + CLEAN,
        CLEAN.replace("\n", ",checked\n").replace("checked", "Remarks", 1),
        CLEAN.replace("time", "TIME (s)"),
        "time,a,b\nms,g,g\n0,1.5,-2\n10,,3e2\n20,0.25,4\n",
        ",time,a,b\n0,0.00,1.5,-2\n1,0.01,,3e2\n2,0.02,0.25,4\n",
        stamped(1717164000000, 1717164000010, 1717164000020),
        stamped(1717164000.01, 1717164000.02, 1717164000.03),
        stamped("2024-05-31T14:00:00Z", "2024-05-31T14:00:00.01Z", "2024-05-31T14:00:00.02Z"),
        stamped("01/02/2024 23:59:59.99", "02/02/2024 00:00:00.00", "02/02/2024 00:00:00.01"),
        stamped("2/1/2024 11:59:59.99 PM", "2/2/2024 12:00:00.00 AM", "2/2/2024 12:00:00.01 AM"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    recording = read_text(tmp_path, text)
    assert (recording.names, recording.rate_hz) == (["a", "b"], 100)
    assert_array_equal(recording.data, VALUES)


def test_skipped_stamps_and_empty_rows_stay_gaps(tmp_path):
    skipping = read_text(tmp_path, "t,a,b\n0,1,1\n0.1,2,2\n0.2,3,3\n0.5,4,4\n")
    assert_array_equal(skipping.data[:, 0], [1, 2, 3, np.nan, np.nan, 4])
    unstamped = read_text(tmp_path, "a,b\n1,1\n,\n3,3\n")
    assert_array_equal(unstamped.data[:, 0], [1, np.nan, 3])
    assert unstamped.rate_hz is None


@pytest.mark.parametrize(("rate", "digits"), [(2048, 4), (300, 3), (51.2, 5), (800, 3), (900, 3)])
def test_rounded_stamps_give_the_true_rate(tmp_path, rate, digits):
    recording = read_text(tmp_path, "time,a,b\n" + "".join(f"{n / rate:.{digits}f},1,2\n" for n in range(20_000)))
    assert (recording.rate_hz, len(recording.data)) == (rate, 20_000)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("0.25", "high"), "line 4 has 'high' for 'a'"),
        (CLEAN.replace("1.5", "high"), "line 2 has 'high' for 'a'"),
        (CLEAN.replace("0.00", "#DIV/0!"), "line 2 has '#DIV/0!' for 'time'"),
        ("a,b\nhigh,1\n2,3\n", "line 2 has 'high' for 'a'"),
        (CLEAN.replace(",3e2", ""), "line 3 has 2 cells"),
        (CLEAN.replace("0.02", "0.01"), "time on line 4 is not after"),
        (CLEAN.replace("0.02", "1e9"), "time on line 4 is"),
        (CLEAN.replace("0.02", "soon"), "line 4 has 'soon' for 'time'"),
        (CLEAN.replace("a,b", "a,a"), "more than one channel is named 'a'"),
        (CLEAN.replace("3e2", "inf"), "sample 1 of 'b' is inf"),
        ('a,b\n1,"1,234"\n2,"2,500"\n', "may separate thousands. Give --decimal"),
        (CLEAN.replace("3e2", '"1,5"'), "line 3 has '1,5' for 'b', unlike the other numbers"),
        ("time,a\n0,1\n1,5\n2,3\n3,9\n5.5,2\n6.5,4\n10,1\n", "line 6 is 2.5 s after the one before"),
        (CLEAN.replace("3e2", "1_0"), "not a number"),
        ("time,a\n" + "".join(f"{n // 20},1\n" for n in range(400) if not 90 < n < 97), "rows may be lost"),
        ("time,a\n" + "".join(f"{n / 100 + max(n - 700, 0) / 100},1\n" for n in range(999)), "rate changes near"),
        ("time,a,b\n", "no line has numbers"),
    ],
)
def test_a_bad_csv_gets_its_cause(tmp_path, text, cause):
    with pytest.raises(VsensorError, match=cause):
        read_text(tmp_path, text)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data": np.ones((2, 9))}, r"shape \(time, 2\)"),
        ({"data": np.full((9, 2), "1")}, "must be numbers"),
        ({"channels": np.array(["a", None])}, "allow_pickle"),
        ({"fs": 0}, "positive number"),
        ({"units": ["g"] * 3}, "3 units for 2 channels"),
    ],
)
def test_a_bad_npz_gets_its_cause(tmp_path, change, cause):
    np.savez(tmp_path / "r.npz", **{"data": np.ones((9, 2)), "channels": ["a", "b"], "fs": 10} | change)
    with pytest.raises(VsensorError, match=cause):
        read(tmp_path / "r.npz")


def test_a_cut_npz_gets_its_cause(tmp_path):
    np.savez(path := tmp_path / "r.npz", data=np.ones((900, 2)), channels=["a", "b"], fs=10)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(VsensorError, match="not a whole"):
        read(path)


WAVES = np.random.default_rng(0).normal(size=(200, 3)).round(4)


def rows(first=None, separator=","):
    cells = ([first(n)] if first else [] for n in range(len(WAVES)))
    return "".join(separator.join([*own, *map(str, row)]) + "\n" for own, row in zip(cells, WAVES, strict=True))


def seconds(row):
    return f"{row / 100:.2f}"


@pytest.mark.parametrize(
    ("text", "names", "rate"),
    [
        ("time,1,2,3\n" + rows(seconds), ["1", "2", "3"], 100),
        ("time,T,V,g\n,-,-,-\n" + rows(seconds), ["T", "V", "g"], 100),
        ("a,b,c\nfoo,bar,baz\n" + rows(), ["a", "b", "c"], None),
        ("Time history, north, deck\n\na,b,c\n" + rows(), ["a", "b", "c"], None),
        ("Date,2024-05-31\nTime,14:00:00\nRate,100\n\ntime,a,b,c\n" + rows(seconds), ["a", "b", "c"], 100),
        ("# logger 3\n# time a b c\n" + rows(seconds, " "), ["a", "b", "c"], 100),
        ("time,a,b,c\n" + rows(lambda n: f"14:00:{n // 100:02}:{n % 100 * 10:03}"), ["a", "b", "c"], 100),
        ("time,a,b,c\n" + rows(lambda n: f"2024-05-31 14:00:{(n + 7) // 20:02}"), ["a", "b", "c"], 20),
        ("time,a,b,c\n" + rows(lambda n: f"{n / 100 + 0.004 * np.sin(n * n):.4f}"), ["a", "b", "c"], 100),
        ("ts,a,b,c\n" + rows(lambda n: str(1717164000 * 10**9 + n * 10**7)), ["a", "b", "c"], 100),
        (rows(seconds), ["column_1", "column_2", "column_3"], 100),
    ],
    ids=range(11),
)
def test_the_header_and_the_time_are_told_from_what_looks_like_them(tmp_path, text, names, rate):
    recording = read_text(tmp_path, text)
    assert (recording.names, recording.rate_hz) == (names, rate)
    assert_array_equal(recording.data, WAVES)


def test_a_lone_column_with_decimal_commas_is_one_column_and_a_counter_shows_gaps(tmp_path):
    assert read_text(tmp_path, "acc\n1,5\n-0,25\n3\n").data.tolist() == [[1.5], [-0.25], [3]]
    assert_array_equal(read_text(tmp_path, "Sample,a\n7,1\n8,5\n9,2\n11,4\n").data[:, 0], [1, 5, 2, np.nan, 4])


@pytest.mark.parametrize(
    ("text", "option", "check"),
    [
        ('a,b\n1,"1,234"\n', {"decimal": "point"}, lambda found: next(found.pieces()).values[0, 1] == 1234),
        ('a,b\n1,"1,234"\n', {"decimal": "comma"}, lambda found: next(found.pieces()).values[0, 1] == 1.234),
        ("date,a\n01/02/2024 00:00,1\n", {"date_order": "mdy"}, lambda found: found.start_ns == 1704153600e9),
        ("date,a\n01/02/2024 00:00,1\n", {}, lambda found: found.start_ns is None and "--date-order" in found.notes[0]),
        ("1,2\n5,3\n4,9\n", {"header_line": 1}, lambda found: found.names == ["1", "2"]),
        ("x,a\n0,3\n0.5,1\n", {"time_column": "X"}, lambda found: (found.names, found.rate_hz) == (["a"], 2)),
        ("time,a\n5,3\n4,1\n", {"time_column": "none", "rate": 7}, lambda found: found.rate_hz == 7),
        ("a,b\n5,3\n4,1\n", {"leave_out": ["B"]}, lambda found: found.names == ["a"]),
        ("\u0142,b\n5,3\n4,1\n".encode("cp1250"), {"encoding": "cp1250"}, lambda found: found.names[0] == "\u0142"),
    ],
    ids=range(9),
)
def test_an_option_settles_what_is_ambiguous(tmp_path, text, option, check):
    (path := tmp_path / "r.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert check(open_source([path], Reading(**option)))


@pytest.mark.parametrize("quote", ['"', ""])
def test_toa5_has_gaps_for_its_markers_with_or_without_its_quotes(tmp_path, quote):
    text = """"TOA5","site","CR6"\n"TIMESTAMP","RECORD","a","b"\n"TS","RN","g","g"\n"","","Smp","Smp"
"2024-05-31 14:00:00",1,1.5,-2\n"2024-05-31 14:00:00.01",2,"INF",300\n"2024-05-31 14:00:00.02",3,0.25,4\n"""
    recording = read_text(tmp_path, text.replace('"', quote))
    assert (recording.names, recording.rate_hz, recording.channels[0].unit) == (["a", "b"], 100, "g")
    assert_array_equal(recording.data, VALUES)
