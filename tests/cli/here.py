"""What the command runs on. Importing this starts it once."""

import pytest
from command import answer, linear

HERE = answer("run", *linear(1, 1, 1))
needs_gpu = pytest.mark.skipif(HERE["sms"] is None, reason="there is no GPU")
