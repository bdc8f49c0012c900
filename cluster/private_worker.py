"""What a private Ray's worker imports first."""

import gc

gc.set_threshold(50_000, 20, 20)  # imports make no garbage, and looking for some takes a fifth of their time
