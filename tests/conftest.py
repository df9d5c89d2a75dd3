import jax
import pytest

jax.config.update("jax_enable_x64", True)


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="also run the slow and large tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--large"):
        for item in items:
            if "large" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="needs --large"))
