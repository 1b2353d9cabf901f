from tests.lab.harness.fixtures import *  # noqa: F403
