"""A series as print has it: the quantity equals its terms in ascending powers, and a remainder."""

from dataclasses import replace

from marginalize.render.arranging import O
from marginalize.symbolic.record import Record


def with_remainder(record: Record) -> Record:
    """The record of a series is about its polynomial. A reader is shown what was expanded."""
    if (remainder := record.subject.remainder) is None:
        return record
    result = record.result + O(remainder)
    for step in record.steps[-1:]:
        if step.remainder is not None:
            steps = (replace(step, after=result, result=result),)
            return replace(record, problem=step.before, result=result, steps=steps)
    return replace(record, problem=result, result=result, steps=())
