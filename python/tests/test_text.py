"""Control characters from scripts and tables are shown as escapes."""

import numpy as np
import pytest

import gpuvm

HOSTILE = "\x1b[2J\x9b\u202e"
SHOWN = r"\u001b[2J\u009b\u202e"


def test_printed_lines_keep_only_tabs_and_line_ends(capsys: pytest.CaptureFixture[str]) -> None:
    gpuvm.compile(f'print("{HOSTILE}\\t1\\n2")')()
    assert capsys.readouterr().out == f"{SHOWN}\t1\n2\n"


@pytest.mark.parametrize(
    "source",
    [f'assert(false, "{HOSTILE}")', f"in `{HOSTILE}`: f32[n]", f"let a = b  # {HOSTILE}"],
)
def test_exceptions_about_a_script(source: str) -> None:
    with pytest.raises(gpuvm.Error) as raised:
        gpuvm.compile(source)()
    assert SHOWN in str(raised.value)
    assert "\x1b" not in str(raised.value)


def test_exceptions_about_a_table() -> None:
    with pytest.raises(gpuvm.Error) as raised:
        gpuvm.eval(f"`{HOSTILE}` + 1", {HOSTILE: np.array(["text"])})
    assert SHOWN in str(raised.value)
    assert "\x1b" not in str(raised.value)
