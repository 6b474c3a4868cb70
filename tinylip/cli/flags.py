"""From the library's wording to the command line's: `crop="none"` becomes --crop none.

An option has the same name in both, so no message has to be written twice. Messages are translated
as text because some are stored, such as the reasons why `prepare` skipped a video.
"""

import json
import re

COMMANDS = "evaluate", "prepare", "train"
# The arguments that messages name. Only these are translated, as a file's name may have backticks.
ARGUMENTS = """
    batch_size beam box crop data end epochs fps fraction frames grammar init layers lr model
    optimizer out overwrite patience resume schedule seed seeds speakers split start target
    target_words test_only test_speaker top tune vocabulary words
""".split()  # noqa: SIM905


def with_flags(message: object) -> str:
    """The message, with flags and commands in place of Python arguments and functions."""
    text = re.sub(rf"`({'|'.join(COMMANDS)})\(\)`", r"`tinylip \1`", str(message))
    return re.sub(rf"`({'|'.join(ARGUMENTS)})(?:=([^`]+))?`", _flag, text)


def _flag(match: re.Match[str]) -> str:
    flag = "--" + match[1].replace("_", "-")
    if match[2] in (None, "True"):
        return flag
    try:
        value = json.loads(match[2])
    except ValueError:
        return match[0]
    return f"{flag} {','.join(map(str, value)) if isinstance(value, list) else value}"
