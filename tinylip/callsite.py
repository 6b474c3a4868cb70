"""What the calling line is doing, read from its bytecode.

Python calls `__iter__` alike for `a, b = x` and `for row in x`, and `__array__` alike for
`np.asarray(x)` and `array.dot(x)`. Telling them apart serves only to refuse a likely mistake: no
result depends on it.
"""

import dis
from functools import lru_cache
from types import CodeType, FrameType


def unpacks_a_pair(frame: FrameType) -> bool:
    """Whether the line is `a, b = value` or `a, *rest = value`."""
    now = _instruction(frame.f_code, frame.f_lasti)
    return (now.opname, now.arg) in (("UNPACK_SEQUENCE", 2), ("UNPACK_EX", 1))


def updated_loop_variable(frame: FrameType) -> str | None:
    """For a line such as `v *= 2`, the name v if it still holds an item of a `for` loop."""
    return _updated_loop_variable(frame.f_code, frame.f_lasti)


def updates_a_name(frame: FrameType) -> bool:
    """Whether the line is `name += y` or the like, and not `a.b += y` or `a[i] += y`."""
    return bool(_stored_names(_following(frame.f_code, frame.f_lasti)))


def stores_an_item(frame: FrameType) -> bool:
    """Whether the line is `a[i] = value`."""
    return _instruction(frame.f_code, frame.f_lasti).opname in ("STORE_SUBSCR", "STORE_SLICE")


def applies_an_operator(frame: FrameType) -> bool:
    return _instruction(frame.f_code, frame.f_lasti).opname == "BINARY_OP"


def called_name(frame: FrameType) -> str | None:
    """For a line that is calling `a.b.name(...)`, that name."""
    return _called_name(frame.f_code, frame.f_lasti)


@lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


@lru_cache(maxsize=1024)
def _instruction(code: CodeType, offset: int) -> dis.Instruction:
    return [each for each in _instructions(code) if each.offset <= offset][-1]


def _following(code: CodeType, offset: int) -> dis.Instruction:
    return next(each for each in _instructions(code) if each.offset > offset)


@lru_cache(maxsize=1024)
def _updated_loop_variable(code: CodeType, offset: int) -> str | None:
    items: set[str] = set()  # the names that an enclosing loop was the last to set
    in_header = False  # between the `for` and the `in` of an enclosing loop
    for each in _instructions(code):
        names = _stored_names(each)
        if each.offset > offset:  # the instruction that stores the update's result
            return names[0] if names and names[0] in items else None
        if each.opname == "FOR_ITER":
            in_header = each.argval > offset  # argval is where the loop ends
        elif names:
            items = items | {*names} if in_header else items - {*names}
            in_header &= "LOAD" not in each.opname
        elif not each.opname.startswith("UNPACK"):
            in_header = False
    return None


def _stored_names(instruction: dis.Instruction) -> tuple[str, ...]:
    match instruction.opname:
        case "STORE_FAST" | "STORE_NAME" | "STORE_GLOBAL" | "STORE_DEREF":
            return (instruction.argval,)
        case "STORE_FAST_STORE_FAST":  # Python 3.13 merges pairs of instructions
            return tuple(instruction.argval)
        case "STORE_FAST_LOAD_FAST":
            return (instruction.argval[0],)
    return ()


@lru_cache(maxsize=1024)
def _called_name(code: CodeType, offset: int) -> str | None:
    """The callee is the last attribute that starts at the same place in the source as the call."""

    def start(instruction: dis.Instruction) -> object:
        place = instruction.positions
        return place and (place.lineno, place.col_offset)

    call = _instruction(code, offset)
    if "CALL" in call.opname:
        for each in reversed(_instructions(code)):
            is_attribute = each.opname in ("LOAD_METHOD", "LOAD_ATTR")
            if each.offset < offset and is_attribute and start(each) == start(call):
                return str(each.argval)
    return None
