import pytest
from typer.main import get_command

import fedids
from fedids.cli.main import app
from fedids.options import OPTIONS, RunOptions


@pytest.mark.parametrize("name", ["train", "compare"])
def test_python_and_the_command_line_explain_every_option(name):
    helps = {parameter.name: getattr(parameter, "help", "") for parameter in get_command(app).commands[name].params}
    for keyword, option in OPTIONS.items():
        assert f"{keyword}: {helps[keyword]}" in getattr(fedids, name).__doc__
        assert helps[keyword] == option.metadata["help"]


def test_a_shorthand_overrides_a_setting():
    options = RunOptions(settings={"rounds": 9, "trim": False}, rounds=2, sites=4, seed=0)
    assert options.changes == {"rounds": 2, "trim": False, "data.sites": 4, "seed": 0}


def test_a_misspelt_option_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(TypeError, match="'round'"):
        fedids.train("table.csv", tmp_path / "run", round=3)
    assert not (tmp_path / "run").exists()
