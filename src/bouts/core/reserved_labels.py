"""The output labels for observed time that is no evidence of any behaviour."""

import re

NOT_WORN = "not_worn"  # the device lay still for longer than a wearer does
UNKNOWN = "unknown"  # the input is unlike the training data
_NON_WEAR_NAME = re.compile(
    r"(?i)(?<![a-z])(?:(?:non?|not|un)[\W_]?(?:wear|worn)|off[\W_]?(?:body|wrist))"
)


def is_non_wear_name(label: str) -> bool:
    """Return True for `not_worn`, and for users' own names for it, such as `Non-wear`."""
    return _NON_WEAR_NAME.search(label) is not None
