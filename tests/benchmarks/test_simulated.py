import pytest

from benchmarks.simulated import main
from benchmarks.traffic import SHAPES, generate_traffic


@pytest.mark.parametrize("shape", SHAPES)
def test_traffic_is_deterministic_per_seed_and_normalized(shape):
    rates, same_seed_rates, other_seed_rates = (
        generate_traffic(shape, 2, seed).rates.tolist() for seed in (1, 1, 2)
    )
    assert rates == same_seed_rates != other_seed_rates
    assert 0 < min(rates) < 0.6 < max(rates) == 1


def test_csv_directory_produces_one_row_per_job(tmp_path, capsys):
    (tmp_path / "flat.csv").write_text("2024-01-15 08:00,5\n2024-01-15 08:30,5\n")
    main(tmp_path, workers=1)
    output = capsys.readouterr().out
    assert output.count("| flat.csv, ") == 3
    assert "\n| Apache, fast tuning |" in output
    fixed_row = next(line for line in output.splitlines() if line.startswith("| Fixed"))
    assert fixed_row.endswith("| 0.00 | 0.0 |")
