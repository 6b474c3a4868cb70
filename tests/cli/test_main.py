from importlib.metadata import version


def test_the_version_is_printed(command):
    assert command("--version") == (0, f"tinylip {version('tinylip')}\n", "")


def test_a_command_explains_itself_to_the_short_option(command):
    status, out, _ = command("train", "-h")
    assert status == 0 and "Train a model" in out
