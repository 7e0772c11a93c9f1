import re

import pytest


def refused(message):
    """Expect a ValueError with exactly this message, in which `...` stands for any words, or none."""
    return pytest.raises(ValueError, match=f"^{'.*'.join(map(re.escape, message.split('...')))}$")
