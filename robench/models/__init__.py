"""Models from cards, hubs and users' modules. `docs/models.md` describes them."""

from robench.models.classifier import Classifier, load_model, load_models
from robench.models.pipeline import Pipeline

__all__ = ["Classifier", "Pipeline", "load_model", "load_models"]
