"""Python runs this at start-up where the tests put it on the path."""

import os

if os.environ.pop("STANDIN_NETWORKS", None):  # Popped, as worker processes run no network.
    import standin.networks  # noqa: F401
