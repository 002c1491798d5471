"""Models from cards, hubs and users' modules. `docs/models.md` describes them."""

from robench.models.classifier import Classifier
from robench.models.loading import load_model, load_models
from robench.models.pipeline import Pipeline

__all__ = ["Classifier", "Pipeline", "load_model", "load_models"]
