from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference checkpoints and data beside the checkout."""
    if not (SHARED / "models").is_dir():
        pytest.skip("needs the reference folder ../shared")
    return SHARED


@pytest.fixture(scope="session")
def hub():
    """Skips unless pretrained models can be had from the Hugging Face hub or its cache."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except Exception as error:
        pytest.skip(f"needs the Hugging Face hub ({type(error).__name__})")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow comparisons")


def pytest_collection_modifyitems(config, items):
    """The slowest tests go first, so that other workers take the rest meanwhile."""

    def minutes(item):
        marker = item.get_closest_marker("full")
        return marker.kwargs.get("minutes", 1) if marker else 0

    items.sort(key=minutes, reverse=True)
    for item in items:
        if item.get_closest_marker("full") and not config.getoption("--full"):
            item.add_marker(pytest.mark.skip(reason="a slow comparison, which --full runs"))


@pytest.fixture(autouse=True)
def terminal_width(monkeypatch):
    """Tables and notes wrap to the window, which differs from run to run."""
    monkeypatch.setenv("COLUMNS", "120")
