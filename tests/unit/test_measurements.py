import pytest

from farm.measurements import parse_cycles, read_measurements
from farm.records import Measurement
from farm.spec.errors import UsageError


def read(tmp_path, text):
    (tmp_path / "bench.csv").write_bytes(text.encode())
    return read_measurements(tmp_path / "bench.csv")


@pytest.mark.parametrize(
    "saved",
    [
        "artifact,cycles,source\nab12,1234567,\ncd34,900,fvp\n",
        '\ufeffArtifact,Cycles,Source\r\n"ab12","1,234,567",Board\r\ncd34,900.00,FVP\r\n,,\r\n',
        "sep=;\nnote;source;cycles;artifact\nfirst, cold;board;1.234.567;ab12\n;fvp;900,0;cd34",
        "Bench results\n\nartifact\tcycles\tsource\t\nab12\t1 234 567\ncd34 \t 900\tfvp\t\n",
    ],
)
def test_rows_however_the_file_was_saved(tmp_path, saved):
    assert read(tmp_path, saved) == [Measurement("ab12", 1234567), Measurement("cd34", 900, "fvp")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("id,cycles\nab12,5", "needs a header"),
        ("artifact,cycles\n", "no rows"),
        ("artifact,cycles,cycles\nab12,5,6", "more than one column"),
        ("artifact,cycles\nab12,1,234", "line 2: It has more cells"),
        ("artifact,cycles\nab12,5\nab12,1.23E+06", "line 3: '1.23E\\+06' is not a count"),
        ("artifact,cycles,cycles_by,board_cycles\nab12,5,vela,6", "own estimates"),
        ("artifact,cycles\n,5", "id is missing"),
        ("artifact,cycles,source\nab12,5,bord", "Did you mean 'board'"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text", ["", "0", "-5", "1.5", "12,34", "1,234.567", "nan", "9" * 30, "1234.000", "1.234", "900.000"]
)
def test_what_is_not_plainly_a_count_is_refused(text):
    with pytest.raises(UsageError):
        parse_cycles(text)
