"""Language models behind one small interface. Importing this package loads no torch."""

from forewarn.models.interface import LanguageModel, ModelFailure, Session

__all__ = ["LanguageModel", "ModelFailure", "Session"]
