import pytest
from pytest import approx

from autopilot.simulate import csv_table
from autopilot.simulate.csv_traffic import CsvFormat, read_traffic
from schemas.errors import InputError

START_TIME = 1_705_305_600  # 2024-01-15 08:00 UTC
PLAIN_CSV = "Time,orders\n2024-01-15 08:00:00,4200\n2024-01-15 08:01:00,950.5\n"


@pytest.fixture
def read_csv(tmp_path):
    def read_csv(csv_content, series_names=(), should_sum_series=False, **format_fields):
        path = tmp_path / "traffic.csv"
        path.write_bytes(csv_content.encode() if isinstance(csv_content, str) else csv_content)
        return read_traffic(path, CsvFormat(**format_fields), series_names, should_sum_series)

    return read_csv


def format_times_csv(first_time, second_time):
    return f"Time;orders\n{first_time};4200\n{second_time};950.5\n"


def format_rates_csv(*rates):
    return "Time;orders\n" + "".join(
        f"{START_TIME + 60 * index};{rate}\n" for index, rate in enumerate(rates)
    )


@pytest.mark.parametrize(
    "csv_content",
    [
        PLAIN_CSV,
        PLAIN_CSV.partition("\n")[2],
        PLAIN_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN_CSV.replace(",", "\t").encode("utf-16"),
        PLAIN_CSV.replace("orders", "Bestellübersicht").encode("cp1252"),
        f"sep=,\nOrders, January\n,,\n\n{PLAIN_CSV}\nTotal,5150.5\n",
        PLAIN_CSV + "2024-01-15 08:00:00,4200\n2024-01-15 08:02:00,null\n",
        "rate,time\n950.5,2024-01-15T08:01Z\n4200,2024-01-15T09:00+01:00\n",
        "Date,Time,rate\n15/01/2024,08:00,4200\n15/01/2024,08:01,950.5\n",
        f",time,rate\n0,{START_TIME},4200\n1,{START_TIME + 60},950.5\n",
        f"Series;Time;Value\na;{START_TIME};4200\na;{START_TIME + 60};950.5\n",
        format_times_csv(START_TIME * 1000, START_TIME * 1000 + 60_000),
        format_times_csv("1/15/24 8:00 AM", "1/15/24 8:01 AM"),
        format_times_csv("15.01.2024 08:00", "15.01.2024 08:01"),
        format_times_csv("Jan 15, 2024 09:00 GMT+1", "15-Jan-2024 08:01:00 UTC"),
        format_rates_csv("4.200", "950,5"),
        format_rates_csv("4,200", "950.5"),
        format_rates_csv("4\u00a0200", "9,505E+02"),
        format_rates_csv("4.20 K", "950.5"),
        format_rates_csv("4.20K ops/s", "57030 ops/min"),
    ],
)
def test_export_formats_are_parsed(read_csv, csv_content):
    traffic = read_csv(csv_content)
    assert traffic.times.tolist() == [START_TIME, START_TIME + 60]
    assert traffic.rates.tolist() == approx([4200, 950.5])


@pytest.mark.parametrize(
    ("csv_content", "expected_error"),
    [
        (
            format_times_csv("01/02/2024 08:00", "01/02/2024 08:01"),
            "line 2: .* 01 February or 02 January",
        ),
        (format_rates_csv("987", "1.234"), "line 3: '1.234' may be 1.234 or 1234"),
        (format_rates_csv("1,234", "2,345"), "--decimal"),
        (format_rates_csv("1.5", "2,5"), "decimal mark"),
        (format_rates_csv("1", "many", "3"), "line 3: cannot parse the rate 'many'"),
        (format_rates_csv("4 kB/s", "5 kB/s"), "cannot parse the rate"),
        (format_rates_csv("1", "-2"), "line 3: .* negative"),
        (format_times_csv("0", "60"), "--time-unit"),
        (format_times_csv("1.70531E+12", "1.70532E+12"), "rounded"),
        (format_times_csv("2024-01-15 08:00", "yesterday"), "line 3: cannot parse the time"),
        (format_times_csv("2024-01-15 08:00", "2024-01-15 08:01Z"), "--timezone"),
        (format_times_csv(START_TIME, START_TIME), "conflicting rates"),
        (PLAIN_CSV.replace("950.5", "950,5"), "line 3: 3 cells"),
        ("", "no row has a time and a rate"),
        (b"PK\x03\x04\0\0", "not CSV"),
    ],
)
def test_ambiguous_or_invalid_content_is_rejected(read_csv, csv_content, expected_error):
    with pytest.raises(InputError, match=expected_error):
        read_csv(csv_content)


def test_options_resolve_ambiguous_formats(read_csv):
    csv_content = format_times_csv("01/02/2024", "01/03/2024")
    assert read_csv(csv_content, date_order="mdy").duration_seconds == 86400
    assert read_csv(csv_content, date_order="dmy").duration_seconds == 29 * 86400
    assert read_csv(format_rates_csv("1.234", "987"), decimal="comma").peak_rate == 1234
    assert read_csv(format_times_csv(0, 5), time_unit="minutes").duration_seconds == 300
    assert (
        read_csv(format_times_csv(45306, 45306.5), time_unit="spreadsheet").start_time
        == START_TIME - 8 * 3600
    )


@pytest.mark.parametrize("times", [("-90", "-30"), ("-30", "+30"), ("\u221260", "0")])
def test_elapsed_times_may_be_negative(read_csv, times):
    traffic = read_csv(format_times_csv(*times), time_unit="seconds")
    assert (traffic.duration_seconds, traffic.rates.tolist()) == (60, [4200, 950.5])


def test_repeated_hour_at_end_of_dst_is_ordered(read_csv):
    rows = enumerate(["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"])
    traffic = read_csv(
        "".join(f"2024-10-27 {time},{index}\n" for index, time in rows), timezone="Europe/Paris"
    )
    assert (traffic.duration_seconds, traffic.rates.tolist()) == (5 * 1800, [0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    "csv_content",
    [
        f"Time,a,b\n{START_TIME},1,10\n{START_TIME + 60},2,\n{START_TIME + 120},3,30\n",
        "Series;Time;Value\n"
        + "".join(f"a;{START_TIME + 60 * index};{index + 1}\n" for index in range(3))
        + f"b;{START_TIME};10\nb;{START_TIME + 60};null\nb;{START_TIME + 120};30\n",
    ],
)
def test_multiple_series_are_selected_or_summed(read_csv, csv_content):
    with pytest.raises(InputError, match=r"2 series \('a', 'b'\)"):
        read_csv(csv_content)
    assert read_csv(csv_content, ["b"]).rates.tolist() == [10, 30]
    assert read_csv(csv_content, should_sum_series=True).rates.tolist() == [11, 22, 33]


def test_consecutive_series_are_not_counted_twice(read_csv):
    rows = (f"{START_TIME + 60 * index},{'5,' if index < 10 else ',7'}\n" for index in range(20))
    assert (
        read_csv("Time,old,new\n" + "".join(rows), should_sum_series=True).rates.tolist()
        == [5] * 10 + [7] * 10
    )


def test_gaps_are_interpolated_and_reported_and_record_count_is_preserved(read_csv):
    traffic = read_csv(format_rates_csv(0, 0, 0, 0, "", "", 60)).validate()
    assert "longest: 3 min" in traffic.notes[0]
    get_rate = traffic.build_rate_function()
    assert sum(get_rate(second) for second in range(360)) == approx(60 * 180 / 2)


def test_duration_and_file_size_limits(read_csv, monkeypatch):
    traffic = read_csv(format_times_csv("2023-01-01", "2024-01-01"))
    with pytest.raises(InputError, match="--days"):
        traffic.validate()
    assert traffic.select_last_days(2).validate().duration_seconds == 2 * 86400
    monkeypatch.setattr(csv_table, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="larger than"):
        read_csv(PLAIN_CSV)
